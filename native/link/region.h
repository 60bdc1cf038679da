// Memory that the application has exposed, as one engine sees it.
#pragma once

#include <string>
#include <unordered_map>

#include "ring/completions.h"
#include "ucx/ucx.h"

namespace ringlane {

// It lasts until it is closed and no peer has it attached, and then tells the application.
struct Region {
  Region(Completions& completions, uint32_t id, uint8_t* start, size_t size, bool writable)
      : completions(completions),
        id(id),
        memory(Allocation::Find(start, size)),
        start(start),
        size(size),
        writable(writable) {}
  Region(const Region&) = delete;
  ~Region() {
    registration.reset();
    completions.Post(Completion::Revoked, id);
  }

  // The word that peers on this host look at before each access. It is made for the first of them.
  const Allocation& status() {
    if (!status_page) {
      status_page = Allocation::Make(sizeof(Counter), true);
      Announce(RegionStatus::Open);
    }
    return *status_page;
  }

  void Close() {
    open = false;
    if (status_page) Announce(RegionStatus::Closed);
  }

  // Pairs with the peer's load in src/regions/mapped.ts.
  void Announce(RegionStatus value) {
    reinterpret_cast<Counter*>(status_page->data())->store(uint32_t(value));
  }

  Completions& completions;
  const uint32_t id;
  const std::shared_ptr<Allocation> memory;
  uint8_t* const start;
  const size_t size;
  const bool writable;
  bool open = true;
  std::shared_ptr<Allocation> status_page;
  // Made for the first peer over RDMA. It is the region's own, so that its key dies with the region.
  std::shared_ptr<Registration> registration;
};

// The open ones, by the secret part of their keys.
using Regions = std::unordered_map<std::string, std::shared_ptr<Region>>;

}  // namespace ringlane
