#include "memory/allocation.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <mutex>
#include <string>
#include <vector>

#include "memory/region_mapping.h"

namespace ringlane {

namespace {

struct Registry {
  struct Entry {
    size_t size;
    std::weak_ptr<Allocation> allocation;
  };

  std::mutex mutex;
  std::map<uintptr_t, Entry> by_address;
};
Registry& registry = *new Registry;  // Never destroyed: threads can outlive static destructors.

}  // namespace

Allocation::Allocation(size_t size, bool exposable)
    : Segment(size, exposable ? &Quota::allocations : nullptr), exposable_(exposable) {}

Allocation::~Allocation() {
  const std::lock_guard lock(registry.mutex);
  registry.by_address.erase(uintptr_t(data()));
}

std::shared_ptr<Allocation> Allocation::Make(size_t size, bool exposable) {
  const std::shared_ptr<Allocation> allocation(new Allocation(size, exposable));
  const std::lock_guard lock(registry.mutex);
  registry.by_address[uintptr_t(allocation->data())] = {WholePages(size), allocation};
  return allocation;
}

std::shared_ptr<Allocation> Allocation::Find(const void* start, size_t length) {
  const std::lock_guard lock(registry.mutex);
  const auto after = registry.by_address.upper_bound(uintptr_t(start));
  if (after == registry.by_address.begin()) return nullptr;
  const auto& [address, entry] = *std::prev(after);
  return uintptr_t(start) + length <= address + entry.size ? entry.allocation.lock() : nullptr;
}

void Allocation::DetachAll(const void* owner) {
  // Declared before the lock, because the last reference to an allocation takes it.
  std::vector<std::shared_ptr<void>> released;
  const std::lock_guard lock(registry.mutex);
  for (const auto& [address, entry] : registry.by_address) {
    const std::shared_ptr<Allocation> allocation = entry.allocation.lock();
    if (!allocation) continue;
    if (auto value = allocation->attached_.extract(owner)) released.push_back(std::move(value.mapped()));
    released.push_back(allocation);
  }
}

void Allocation::Attach(const void* owner, std::shared_ptr<void> value) {
  const std::lock_guard lock(registry.mutex);
  attached_.emplace(owner, std::move(value));
}

std::shared_ptr<void> Allocation::Attached(const void* owner) const {
  const std::lock_guard lock(registry.mutex);
  const auto found = attached_.find(owner);
  return found == attached_.end() ? nullptr : found->second;
}

std::shared_ptr<Fd> Allocation::Share(const std::string& region, bool writable, bool seal) {
  const std::lock_guard lock(registry.mutex);
  const bool free =
      (shared_for_.empty() || shared_for_ == region) && pinned_for_.size() == pinned_for_.count(region);
  if (!free || !file() || (seal && !Seal(!writable))) return nullptr;
  shared_for_ = region;
  writable_ = writable;
  holders_++;
  return file();
}

void Allocation::LetGo() {
  const std::lock_guard lock(registry.mutex);
  holders_--;
}

bool Allocation::Pin(const std::string& region) {
  const std::lock_guard lock(registry.mutex);
  if (!shared_for_.empty() && shared_for_ != region) return false;
  pinned_for_.insert(region);
  return true;
}

bool Allocation::shared() const {
  const std::lock_guard lock(registry.mutex);
  return !shared_for_.empty();
}

bool Allocation::held() const {
  const std::lock_guard lock(registry.mutex);
  return holders_ > 0;
}

void Allocation::Reclaim(const std::string& region) {
  // Declared before the lock, because they are released without it.
  decltype(attached_) stale;
  std::unique_lock lock(registry.mutex);
  pinned_for_.erase(region);
  if (shared_for_ != region) return;
  const bool held = std::exchange(holders_, 0) > 0, viewed = WasViewed(file()->get());
  if (held || viewed) {
    const std::shared_ptr<Fd> old = file();
    CloseFile();
    stale.swap(attached_);
    lock.unlock();
    MoveOut(old->get(), held && writable_, viewed);
    lock.lock();
  }
  shared_for_.clear();
}

// A private mapping of the same file takes the shared one's place in one step, and each page then leaves the
// file when it is first written. The file's own pages stay for a view to show.
//
// A copy into a new file would lose what this process's other threads wrote meanwhile.
void Allocation::MoveOut(int file, bool written, bool viewed) {
  constexpr size_t kStepBytes = 16 << 20;
  const size_t page = getpagesize(), bytes = WholePages(size());
  MapPages(data(), bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, file);
  for (size_t from = 0; written && from < bytes; from += kStepBytes) {
    const size_t to = std::min(from + kStepBytes, bytes);
    for (size_t at = from; at < to; at += page) {
      // A write that changes nothing, even if another thread is writing too.
      uint8_t seen = 0;
      while (
          !__atomic_compare_exchange_n(data() + at, &seen, seen, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
        continue;
    }
    if (!viewed) fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, from, to - from);
  }
}

}  // namespace ringlane
