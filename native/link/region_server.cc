#include "link/region_server.h"

#include "link/link.h"

namespace ringlane {
namespace {

bool IsWellFormed(const AccessHeader& access, size_t data_bytes) {
  if (IsAtomic(access.verb)) return access.length == sizeof(uint64_t) && data_bytes == sizeof(Operands);
  if (access.length == 0 || access.length > remote_limit::ServedBytes) return false;
  return access.verb == Verb::Get ? data_bytes == 0 : access.verb == Verb::Put && data_bytes == access.length;
}

}  // namespace

bool RegionServer::OnAccess(std::string_view body) {
  AccessHeader access;
  if (!Take(body, access)) return false;
  if (access.verb == Verb::Attach) return Attach(access, body);
  if (access.verb == Verb::Detach) {
    auto detached = attachments_.extract(access.attachment);
    if (!detached) return true;
    LetGo(detached.mapped());
    by_region_.erase({detached.mapped().region.get(), access.attachment});
    return true;
  }
  if (!IsWellFormed(access, body.size())) return false;
  const auto found = attachments_.find(access.attachment);
  const Region* region = found == attachments_.end() ? nullptr : found->second.region.get();
  const Outcome outcome = Check(access, region);
  if (outcome == Outcome::Done) {
    Serve(access, region->start + access.offset, body);
  } else {
    Answer({outcome, access.request});
  }
  return true;
}

void RegionServer::Revoke(const Region& region) {
  for (auto at = by_region_.lower_bound({&region, 0}); at != by_region_.end() && at->first == &region;) {
    Announce({Outcome::Revoked, at->second});
    // A device must finish, and a holder's word saves a copy. Any other peer could hold the close up for
    // nothing.
    if (link_.one_sided() || attachments_.at(at->second).holding) {
      ++at;
    } else {
      attachments_.erase(at->second);
      at = by_region_.erase(at);
    }
  }
}

void RegionServer::OnPeerGone() {
  for (auto& [number, attachment] : attachments_) LetGo(attachment);
}

void RegionServer::LetGo(Attachment& attachment) {
  if (std::exchange(attachment.holding, false)) attachment.region->memory->LetGo();
}

bool RegionServer::Attach(const AccessHeader& access, std::string_view token) {
  const auto found = regions_.find(std::string(token));
  if (found == regions_.end() || attachments_.size() >= remote_limit::Attachments) {
    Answer({found == regions_.end() ? Outcome::Closed : Outcome::TooMany, access.request});
    return true;
  }
  const auto [entry, added] = attachments_.emplace(access.attachment, Attachment{found->second});
  if (!added) return false;
  Region& region = *found->second;
  by_region_.emplace(&region, access.attachment);
  Files files = region.size > 0 ? region.Share(link_.sharing()) : Files();
  entry->second.holding = !files.empty() && link_.sharing() == Sharing::OwnUser;
  // A reader of this user's can do no harm by being late.
  if (!region.writable) LetGo(entry->second);
  const std::string_view key = files.empty() ? KeyOf(region) : "";
  const Path path = !files.empty() ? Path::Mapped : key.empty() ? Path::Served : Path::OneSided;
  const RegionTerms terms{region.size, region.writable, path};
  Announce({Outcome::Done, access.request}, std::string(BytesOf(terms)).append(key), std::move(files));
  return true;
}

std::string_view RegionServer::KeyOf(Region& region) {
  if (region.size == 0 || !link_.one_sided() || !region.memory->Pin(region.token)) return "";
  if (!region.registration) region.registration = link_.ucx().Register(region.start, region.size);
  return region.registration->key;
}

Outcome RegionServer::Check(const AccessHeader& access, const Region* region) const {
  if (!region || !region->open) return Outcome::Closed;
  if (access.verb != Verb::Get && !region->writable) return Outcome::ReadOnly;
  const bool inside = access.offset <= region->size && access.length <= region->size - access.offset;
  const bool aligned = !IsAtomic(access.verb) || access.offset % sizeof(uint64_t) == 0;
  return inside && aligned ? Outcome::Done : Outcome::OutOfBounds;
}

// An aligned word is read or written whole. The fence orders any other access among the owner's own Atomics.
void RegionServer::Serve(const AccessHeader& access, uint8_t* place, std::string_view data) {
  const AnswerHeader done{Outcome::Done, access.request};
  if (access.length != sizeof(uint64_t) || access.offset % sizeof(uint64_t) != 0) {
    if (access.verb == Verb::Put) memcpy(place, data.data(), data.size());
    Answer(done, {reinterpret_cast<const char*>(place), access.verb == Verb::Get ? access.length : 0});
    return std::atomic_thread_fence(std::memory_order_seq_cst);
  }
  auto* word = reinterpret_cast<uint64_t*>(place);
  Operands operands{};
  data.copy(reinterpret_cast<char*>(&operands), sizeof operands);
  uint64_t old = operands.operand;
  if (access.verb == Verb::Put) {
    __atomic_store_n(word, operands.replacement, __ATOMIC_SEQ_CST);
    return Answer(done);
  }
  if (access.verb == Verb::Get) old = __atomic_load_n(word, __ATOMIC_SEQ_CST);
  if (access.verb == Verb::FetchAdd) old = __atomic_fetch_add(word, operands.operand, __ATOMIC_SEQ_CST);
  if (access.verb == Verb::CompareSwap)
    __atomic_compare_exchange_n(word, &old, operands.replacement, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
  Answer(done, BytesOf(old));
}

void RegionServer::Answer(AnswerHeader header, std::string_view data) {
  link_.SendPacket(PacketKind::Answer, BytesOf(header), data);
}

void RegionServer::Announce(AnswerHeader header, std::string_view data, Files files) {
  if (link_.sharing() == Sharing::Nobody) return Answer(header, data);
  const std::string body = std::string(BytesOf(header)).append(data);
  link_.SendControl({uint32_t(body.size()), PacketKind::Answer}, body, std::move(files));
}

}  // namespace ringlane
