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
    const auto detached = attachments_.extract(access.attachment);
    if (detached) by_region_.erase({detached.mapped().get(), access.attachment});
    return true;
  }
  if (!IsWellFormed(access, body.size())) return false;
  const auto found = attachments_.find(access.attachment);
  const Region* region = found == attachments_.end() ? nullptr : found->second.get();
  const Outcome outcome = Check(access, region);
  if (outcome == Outcome::Done) {
    Serve(access, region->start + access.offset, body);
  } else {
    Answer({outcome, access.request});
  }
  return true;
}

void RegionServer::Revoke(const Region& region) {
  for (auto at = by_region_.lower_bound({&region, 0}); at != by_region_.end() && at->first == &region; ++at) {
    Answer({Outcome::Revoked, at->second});
  }
}

bool RegionServer::Attach(const AccessHeader& access, std::string_view token) {
  const auto found = regions_.find(std::string(token));
  if (found == regions_.end() || attachments_.size() >= remote_limit::Attachments) {
    Answer({found == regions_.end() ? Outcome::Closed : Outcome::TooMany, access.request});
    return true;
  }
  if (!attachments_.emplace(access.attachment, found->second).second) return false;
  Region& region = *found->second;
  by_region_.emplace(&region, access.attachment);
  std::string description;
  const RegionTerms terms{region.size, region.writable, Describe(region, description)};
  Answer({Outcome::Done, access.request}, description.insert(0, BytesOf(terms)));
  return true;
}

Path RegionServer::Describe(Region& region, std::string& description) {
  if (region.size == 0) return Path::Served;
  if (link_.shares_memory()) {
    const Allocation& status = region.status();
    description =
        BytesOf(MappedRegion{status.ExtentOf(status.data()), region.memory->ExtentOf(region.start)});
    return Path::Mapped;
  }
  if (!link_.one_sided()) return Path::Served;
  if (!region.registration) region.registration = link_.ucx().Register(region.start, region.size);
  description = region.registration->key;
  return description.empty() ? Path::Served : Path::OneSided;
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

}  // namespace ringlane
