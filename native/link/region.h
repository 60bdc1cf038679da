// Memory that the application has exposed, as one engine sees it.
//
// Attaching is always a request to the owner's engine, whose answer says how the region is reached: by a
// mapping, by the device, or by more requests. To close the region, that engine marks it closed and tells
// each attacher's engine, which lets the device finish, or puts zeros in place of the mapping, and says so.
// The owner waits for that only where it must. The device's key dies only afterwards, since using a dead key
// would break the connection.
//
// A peer that is stopped never answers, and another user's word proves nothing. The owner then leaves the
// file to them: see Allocation::Reclaim.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>

#include "memory/allocation.h"
#include "ring/completions.h"
#include "ucx/ucx.h"

namespace ringlane {

// It lasts until it is closed and no peer has it attached, and then tells the application.
struct Region {
  Region(Completions& completions, uint32_t id, std::string token, uint8_t* start, size_t size, bool writable)
      : completions(completions),
        id(id),
        token(std::move(token)),
        memory(Allocation::Find(start, size)),
        start(start),
        size(size),
        writable(writable) {}
  Region(const Region&) = delete;
  ~Region() {
    registration.reset();
    Announce(RegionStatus::Unmapped);
    completions.Post(Completion::Revoked, id);
  }

  // The files that let a peer map it, or none. They show a whole allocation, so a part of one has none.
  Files Share(Sharing with) {
    if (with == Sharing::Nobody || start != memory->data() || size != memory->size()) return {};
    if (!status) {
      status.emplace(sizeof(Counter), &Quota::allocations);
      Announce(RegionStatus::Open);
    }
    if (!status->Seal(true)) return {};
    const std::shared_ptr<Fd> file = memory->Share(token, writable, with == Sharing::OtherUser);
    return file ? Files{file, status->file()} : Files{};
  }

  void Close() {
    open = false;
    Announce(RegionStatus::Closed);
  }

  // Pairs with the peer's load in src/regions/mapped.ts.
  void Announce(RegionStatus value) {
    if (status) reinterpret_cast<Counter*>(status->data())->store(uint32_t(value));
  }

  Completions& completions;
  const uint32_t id;
  const std::string token;
  const std::shared_ptr<Allocation> memory;
  uint8_t* const start;
  const size_t size;
  const bool writable;
  bool open = true;
  // The word that peers which map it look at before each access. It is made for the first of them.
  std::optional<Segment> status;
  // Made for the first peer over RDMA. It is the region's own, so that its key dies with the region.
  std::shared_ptr<Registration> registration;
};

// The open ones, by the secret part of their keys.
using Regions = std::unordered_map<std::string, std::shared_ptr<Region>>;

}  // namespace ringlane
