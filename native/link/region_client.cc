#include "link/region_client.h"

#include "link/link.h"

namespace ringlane {

void RegionClient::Unmap() {
  for (auto& [number, attachment] : attachments_) attachment.Unmap();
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

bool RegionClient::OnAnswer(std::string_view body, std::vector<ForeignFd> files) {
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
    if (access.verb == Verb::Attach) return OnAttached(access, body, std::move(files));
    if (body.size() != (access.verb == Verb::Put ? 0 : access.length)) return false;
    body.copy(reinterpret_cast<char*>(local), body.size());
  }
  link_.Post(Completion::Accessed, {double(answer.request), double(answer.outcome)});
  return true;
}

bool RegionClient::OnAttached(const AccessHeader& access, std::string_view description,
                              std::vector<ForeignFd> files) {
  RegionTerms terms;
  if (!Take(description, terms) || terms.size > uint64_t(1) << 32) return false;
  Attachment& attachment = attachments_[access.attachment];
  bool mapped = false;
  try {
    if (terms.path == Path::OneSided && link_.one_sided()) attachment.key = link_.ucx().Unpack(description);
    if (terms.path == Path::Mapped) {
      attachment.status = std::make_shared<Segment>(std::move(files.at(1)), Mapping::Read, nullptr);
      attachment.region = std::make_shared<RegionMapping>(std::move(files.at(0)), terms.writable);
      link_.Keep(kStatusSegments + access.attachment, attachment.status);
      link_.Keep(kRegionSegments + access.attachment, attachment.region);
      mapped = attachment.status->size() >= sizeof(Counter) && attachment.region->size() == terms.size;
    }
  } catch (const std::exception&) {
    // The owner's engine serves it instead.
  }
  const Path path = attachment.key ? Path::OneSided : mapped ? Path::Mapped : Path::Served;
  link_.Post(Completion::Accessed, {double(access.request), double(Outcome::Done), double(terms.size),
                                    double(terms.writable != 0), double(path)});
  return true;
}

// Once the owner hears of it, nothing here touches the region, whatever the application is doing.
void RegionClient::Detach(uint32_t number) {
  const auto found = attachments_.find(number);
  if (found == attachments_.end()) return;
  Attachment& attachment = found->second;
  attachment.ending = true;
  if (attachment.running > 0) return;
  attachment.Unmap();
  attachments_.erase(found);
  link_.SendPacket(PacketKind::Access, BytesOf(AccessHeader{Verb::Detach, 0, number, 0, 0}), {});
}

}  // namespace ringlane
