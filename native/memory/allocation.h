// Segments of this process's own whose addresses never change: `alloc()` memory, and blocks. They are the
// only memory that an RDMA device is let into, or that can become a region.
//
// `alloc()` memory is a memfd from the start, so exposing it moves nothing, whatever else is using it.
#pragma once

#include <map>
#include <set>
#include <string>

#include "memory/segment.h"

namespace ringlane {

class Allocation : public Segment {
 public:
  // Only `exposable` memory can become a region. Throws if there is no room.
  static std::shared_ptr<Allocation> Make(size_t size, bool exposable);
  // The one that holds all these bytes, or null.
  static std::shared_ptr<Allocation> Find(const void* start, size_t length);
  // Drops all that this owner has attached to any allocation.
  static void DetachAll(const void* owner);

  ~Allocation();

  bool exposable() const { return exposable_; }

  // Keeps something of an owner's, such as a registration, until just before the pages go, on any thread.
  void Attach(const void* owner, std::shared_ptr<void> value);
  std::shared_ptr<void> Attached(const void* owner) const;

  // A region is named by its token. Reclaim may put other pages under the addresses, which would cut off any
  // other region's mappings and keys. So peers map the pages for one region at a time, and no other then has
  // a device's key.

  // Returns the file for a peer to map, or null. Unless `LetGo` follows, that peer counts as having it for
  // ever.
  std::shared_ptr<Fd> Share(const std::string& region, bool writable, bool seal);
  void LetGo();
  // Returns whether the region may be registered.
  bool Pin(const std::string& region);
  bool shared() const;
  bool held() const;
  // Call once the region is closed, and has no attachment. If a peer may still have the file, the memory
  // leaves it. That loses no write of this process's other threads, and takes as long as a copy if the peer
  // could write.
  void Reclaim(const std::string& region);

 private:
  Allocation(size_t size, bool exposable);
  void MoveOut(int file, bool written, bool viewed);

  const bool exposable_;
  std::map<const void*, std::shared_ptr<void>> attached_;
  std::string shared_for_;
  std::set<std::string> pinned_for_;
  size_t holders_ = 0;
  bool writable_ = false;
};

}  // namespace ringlane
