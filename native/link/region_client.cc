#include "link/region_client.h"

#include "link/link.h"

namespace ringlane {
namespace {

// The status page, and behind it the pages of the region, which may start anywhere in the first.
std::shared_ptr<Mapping> MapRegion(const RegionTerms& terms, MappedRegion where, size_t& start) {
  const size_t page = WholePages(1), skipped = where.data.offset % page;
  const size_t size = WholePages(skipped + terms.size);
  auto mapping = std::make_shared<Mapping>(page + size);
  where.data.offset -= skipped;
  MapExtent(where.status, mapping->data(), page, false);
  MapExtent(where.data, mapping->data() + page, size, terms.writable);
  start = page + skipped;
  return mapping;
}

}  // namespace

RegionClient::~RegionClient() {
  for (auto& [number, attachment] : attachments_) {
    if (attachment.mapping) attachment.mapping->Retire();
  }
}

void RegionClient::Access(const AccessCommand& command) {
  const AccessHeader access{Verb(uint32_t(command.verb)), uint32_t(command.request),
                            uint32_t(command.attachment), uint32_t(command.length), uint64_t(command.offset)};
  uint8_t* local = reinterpret_cast<uint8_t*>(uintptr_t(command.address));
  const std::string_view bytes(reinterpret_cast<const char*>(local), access.length);
  if (access.verb == Verb::Attach) return Ask({access, local}, bytes);
  if (access.verb == Verb::Detach) return Detach(access.attachment);

  const auto found = attachments_.find(access.attachment);
  if (found == attachments_.end() || found->second.ending) {
    link_.Post(Completion::Accessed, {command.request, double(Outcome::Closed)});
  } else if (Attachment& attachment = found->second;
             attachment.key && (!IsAtomic(access.verb) || link_.device_atomics())) {
    attachment.running++;
    link_.ucx().Access(access.verb, attachment.key, access.offset, local, access.length, [this, access] {
      link_.Post(Completion::Accessed, {double(access.request), double(Outcome::Done)});
      Attachment& used = attachments_.at(access.attachment);
      if (--used.running == 0 && used.ending) Detach(access.attachment);
    });
  } else if (IsAtomic(access.verb)) {
    Ask({access, local}, {bytes.data(), sizeof(Operands)});
  } else {
    Ask({access, local}, access.verb == Verb::Put ? bytes : "");
  }
}

void RegionClient::Ask(const Request& request, std::string_view data) {
  requests_.emplace(request.access.request, request);
  link_.SendPacket(PacketKind::Access, BytesOf(request.access), data);
}

bool RegionClient::OnAnswer(std::string_view body) {
  AnswerHeader answer;
  if (!Take(body, answer) || answer.outcome > Outcome::Revoked) return false;
  if (answer.outcome == Outcome::Revoked) {
    Detach(answer.request);
    return true;
  }
  const auto entry = requests_.extract(answer.request);
  if (!entry) return false;
  const auto& [access, local] = entry.mapped();
  if (answer.outcome == Outcome::Done) {
    if (access.verb == Verb::Attach) return OnAttached(access, body);
    if (body.size() != (access.verb == Verb::Put ? 0 : access.length)) return false;
    body.copy(reinterpret_cast<char*>(local), body.size());
  }
  link_.Post(Completion::Accessed, {double(answer.request), double(answer.outcome)});
  return true;
}

bool RegionClient::OnAttached(const AccessHeader& access, std::string_view description) {
  RegionTerms terms;
  MappedRegion where;
  if (!Take(description, terms) || terms.size > uint64_t(1) << 32) return false;
  Attachment& attachment = attachments_[access.attachment];
  size_t start = 0;
  try {
    if (terms.path == Path::OneSided && link_.one_sided()) attachment.key = link_.ucx().Unpack(description);
    if (terms.path == Path::Mapped && link_.shares_memory() && Take(description, where))
      link_.Keep(kRegionMappings + access.attachment, attachment.mapping = MapRegion(terms, where, start));
  } catch (const std::exception&) {
    // The owner's engine serves it instead.
  }
  const Path path = attachment.key ? Path::OneSided : attachment.mapping ? Path::Mapped : Path::Served;
  link_.Post(Completion::Accessed, {double(access.request), double(Outcome::Done), double(terms.size),
                                    double(terms.writable), double(path), double(start)});
  return true;
}

// Once the owner hears of it, nothing here touches the region, whatever the application is doing.
void RegionClient::Detach(uint32_t number) {
  const auto found = attachments_.find(number);
  if (found == attachments_.end()) return;
  Attachment& attachment = found->second;
  attachment.ending = true;
  if (attachment.running > 0) return;
  if (attachment.mapping) attachment.mapping->Retire();
  attachments_.erase(found);
  link_.SendPacket(PacketKind::Access, BytesOf(AccessHeader{Verb::Detach, 0, number, 0, 0}), {});
}

}  // namespace ringlane
