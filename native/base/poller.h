// One epoll set for all that an engine waits for. A sleeping thread watches only its descriptor.
#pragma once

#include "base/posix.h"

namespace ringlane {

class Pollable {
 public:
  virtual void OnReady(uint32_t events) = 0;

 protected:
  ~Pollable() = default;
};

class Poller {
 public:
  // The most sources that one Dispatch serves.
  static constexpr size_t kBatch = 32;

  Poller();
  int fd() const { return epoll_.get(); }
  void Add(int fd, uint32_t events, Pollable* source);
  void Change(int fd, uint32_t events, Pollable* source);
  void Remove(int fd);
  // Never blocks. No source may be destroyed while it runs.
  void Dispatch();

 private:
  Fd epoll_;
};

// A one-shot timer in the set, so that sleeping on the set needs no timeout.
class Timer final : Pollable {
 public:
  explicit Timer(Poller& poller);
  // Fires at `when`, or sooner if it is already set for sooner.
  void FireBy(Nanos when);
  bool TakeFired() { return std::exchange(fired_, false); }

 private:
  void OnReady(uint32_t events) override;

  Fd fd_;
  Nanos due_ = 0;
  bool fired_ = false;
};

}  // namespace ringlane
