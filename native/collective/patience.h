// How a thread waits for the other ranks of short collectives. With more ranks than cores, each look follows
// a switch of processes, after which a trip through JavaScript costs more than the whole collective.
//
// It polls for up to `spinMicros`, and for less whenever that did not pay. While other threads want its core,
// it yields to them for up to 5 ms. It never sleeps, because short sleeps make every rank late in turn.
#pragma once

#include <sched.h>

#include <algorithm>

#include "base/posix.h"
#include "protocol/layout.h"

namespace ringlane {

class Patience {
 public:
  explicit Patience(Nanos limit) : limit_(limit) {}

  // Calls `look` until it returns true. It gives up sooner each time that this has been in vain.
  template <typename Look>
  bool Await(Look look) {
    const Nanos budget = misses_ % kMissesPerRetry == 0 ? limit_ : limit_ >> std::min(misses_, kMostHalvings);
    for (const Nanos start = now_ = Now(); now_ - start < Allowance(budget);) {
      const bool yields = crowded() || now_ - start >= kYieldAfterNanos;
      if (yields) sched_yield();
      const Nanos before = std::exchange(now_, Now());
      if (yields && now_ - before > kYieldCostNanos) crowded_until_ = now_ + kCrowdedFor;
      if (!look()) continue;
      misses_ = 0;
      return true;
    }
    misses_++;
    return false;
  }

  // Says, now and then, that a loop of collectives should let the event loop turn.
  bool TakeBreath(bool waited) {
    if (!waited) now_ = Now();
    if (now_ - breathed_ < (crowded() ? kCrowdedBreath : kMilli)) return false;
    breathed_ = now_;
    return true;
  }

 private:
  // Whether another thread has lately taken the core at a yield.
  bool crowded() const { return now_ < crowded_until_; }
  Nanos Allowance(Nanos budget) const {
    return crowded() ? std::max(budget, std::min(budget * kCrowdedBudgets, kCrowdedBreath)) : budget;
  }

  // Time in which other threads have the core costs this one nothing, so it may then stay longer.
  static constexpr int kCrowdedBudgets = 100;
  static constexpr Nanos kCrowdedBreath = 5 * kMilli, kCrowdedFor = 20 * kMilli;
  static constexpr uint32_t kMostHalvings = 4, kMissesPerRetry = 64;

  const Nanos limit_;
  Nanos now_ = 0, breathed_ = 0, crowded_until_ = 0;
  uint32_t misses_ = 0;
};

}  // namespace ringlane
