#include "memory/allocation.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <mutex>
#include <string>
#include <vector>

#include "base/posix.h"

namespace ringlane {

// A sparse file that holds exposable memory. So that costs one descriptor in all and nothing in /dev/shm, and
// exposing it moves no byte. No offset is used twice, so a peer that is late in letting go harms nothing.
struct Allocation::Arena {
  static constexpr uint64_t kBytes = uint64_t(1) << 40;

  const Fd file{memfd_create("ringlane", MFD_CLOEXEC | MFD_ALLOW_SEALING)};
  uint64_t inode = 0;
  // Offsets go down, as the kernel's addresses do, which lets it merge neighbouring mappings.
  uint64_t left = 0;

  Arena() {
    struct stat status;
    if (ftruncate(file.get(), kBytes) != 0 || fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK) != 0 ||
        fstat(file.get(), &status) != 0) {
      return;
    }
    inode = status.st_ino;
    left = kBytes;
  }
};

namespace {

struct Registry {
  struct Entry {
    size_t size;
    std::weak_ptr<Allocation> allocation;
  };

  std::mutex mutex;
  std::map<uintptr_t, Entry> by_address;
  std::weak_ptr<Allocation::Arena> arena;
};
Registry& registry = *new Registry;  // Never destroyed: threads can outlive static destructors.

}  // namespace

size_t WholePages(size_t bytes) {
  const size_t page = getpagesize();
  return std::max(page, (bytes + page - 1) & -page);
}

Allocation::Allocation(size_t size, bool exposable) : size_(WholePages(size)), exposable_(exposable) {
  if (exposable) {
    const std::lock_guard lock(registry.mutex);
    arena_ = registry.arena.lock();
    if (!arena_ || arena_->left < size_) registry.arena = arena_ = std::make_shared<Arena>();
    // Without a descriptor to spare, or under `ulimit -f`, the memory is private, and the engine serves it.
    if (arena_->left < size_) arena_.reset();
    if (arena_) offset_ = arena_->left -= size_;
  }
  void* data = mmap(nullptr, size_, PROT_READ | PROT_WRITE, arena_ ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS,
                    arena_ ? arena_->file.get() : -1, offset_);
  Checked(data == MAP_FAILED ? -1 : 0, "mmap");
  data_ = static_cast<uint8_t*>(data);
}

Allocation::~Allocation() {
  {
    const std::lock_guard lock(registry.mutex);
    registry.by_address.erase(uintptr_t(data_));
  }
  attached_.clear();
  munmap(data_, size_);
  if (arena_) fallocate(arena_->file.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset_, size_);
}

std::shared_ptr<Allocation> Allocation::Make(size_t size, bool exposable) {
  const std::shared_ptr<Allocation> allocation(new Allocation(size, exposable));
  const std::lock_guard lock(registry.mutex);
  registry.by_address[uintptr_t(allocation->data_)] = {allocation->size_, allocation};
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

Extent Allocation::ExtentOf(const uint8_t* address) const {
  if (!arena_) return {0, -1, 0, 0};
  return {uint32_t(getpid()), arena_->file.get(), arena_->inode, offset_ + (address - data_)};
}

void MapExtent(const Extent& extent, uint8_t* place, size_t size, bool writable) {
  const std::string path = "/proc/" + std::to_string(extent.pid) + "/fd/" + std::to_string(extent.fd);
  // The number may stand for some other file by now. O_PATH holds on to that without opening it.
  const Fd found(Checked(open(path.c_str(), O_PATH | O_CLOEXEC), "finding the peer's memory"));
  struct stat status;
  Checked(fstat(found.get(), &status), "fstat");
  if (!S_ISREG(status.st_mode) || status.st_ino != extent.inode || extent.offset > uint64_t(status.st_size) ||
      size > status.st_size - extent.offset) {
    throw std::runtime_error("the peer's memory has gone");
  }
  const std::string own_path = "/proc/self/fd/" + std::to_string(found.get());
  const Fd file(Checked(open(own_path.c_str(), (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC), "open"));
  void* mapped = mmap(place, size, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED | MAP_FIXED,
                      file.get(), extent.offset);
  Checked(mapped == MAP_FAILED ? -1 : 0, "mmap");
}

}  // namespace ringlane
