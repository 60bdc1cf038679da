// Zeroed pages that never move, for JavaScript or for an engine. They are the only memory that an RDMA device
// or another process is ever let into.
#pragma once

#include <cstdint>
#include <map>
#include <memory>

namespace ringlane {

// Where another process of this user finds some pages: in the file at /proc/PID/fd/FD.
struct Extent {
  uint32_t pid;
  int32_t fd;
  uint64_t inode;
  uint64_t offset;
};

class Allocation {
 public:
  // Only `exposable` memory can become a region. Throws if there is no room.
  static std::shared_ptr<Allocation> Make(size_t size, bool exposable);
  // The one that holds all these bytes, or null.
  static std::shared_ptr<Allocation> Find(const void* start, size_t length);
  // Drops all that this owner has attached to any allocation.
  static void DetachAll(const void* owner);

  Allocation(const Allocation&) = delete;
  ~Allocation();

  uint8_t* data() const { return data_; }
  size_t size() const { return size_; }
  bool exposable() const { return exposable_; }
  // Where the byte at `address` lies. `fd` is -1 if no other process can map it.
  Extent ExtentOf(const uint8_t* address) const;

  // Keeps something of an owner's, such as a registration, until just before the pages go, on any thread.
  void Attach(const void* owner, std::shared_ptr<void> value);
  std::shared_ptr<void> Attached(const void* owner) const;

  struct Arena;

 private:
  Allocation(size_t size, bool exposable);

  const size_t size_;
  const bool exposable_;
  uint8_t* data_;
  std::shared_ptr<Arena> arena_;
  uint64_t offset_ = 0;
  std::map<const void*, std::shared_ptr<void>> attached_;
};

size_t WholePages(size_t bytes);
// Maps another process's pages over the addresses at `place`. Throws if they have gone.
void MapExtent(const Extent& extent, uint8_t* place, size_t size, bool writable);

}  // namespace ringlane
