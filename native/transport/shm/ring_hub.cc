#include <fcntl.h>
#include <sys/epoll.h>

#include "transport/shm/ring_backend.h"

namespace ringlane {
namespace {

std::array<Fd, 2> OpenPipe() {
  int ends[2];
  Checked(pipe2(ends, O_CLOEXEC | O_NONBLOCK), "pipe2");
  return {Fd(ends[0]), Fd(ends[1])};
}

template <typename Test>
void RemoveIf(std::vector<RingBackend*>& list, Test test) {
  list.erase(std::remove_if(list.begin(), list.end(), test), list.end());
}

}  // namespace

RingHub::RingHub(Poller& poller, bool assist) : assist_(assist), bell_(OpenPipe()) {
  // With assist, the application's event loop watches it instead.
  if (!assist_) poller.Add(bell(), EPOLLIN, this);
}

void RingHub::ClearBell() const {
  char rings[256];
  [[maybe_unused]] const ssize_t count = read(bell(), rings, sizeof rings);
}

void RingHub::OnReady(uint32_t) {
  ClearBell();
  for (RingBackend* ring : readers_) {
    if (ring->reader_.roused() && !std::exchange(ring->awake_, true)) awake_.push_back(ring);
  }
}

bool RingHub::Progress(Nanos now) {
  const size_t stalls = stalled_.size();
  RemoveIf(stalled_, [now](RingBackend* ring) { return ring->CheckStall(now); });
  bool worked = stalled_.size() < stalls;
  const bool several = awake_.size() > 1;
  RemoveIf(awake_, [&](RingBackend* ring) {
    if (ring->reader_.behind() && !ring->sink_.Holding() && ring->Read(true)) {
      ring->last_read_ = now;
      worked = true;
    } else if (several && now - ring->last_read_ > kIdle) {
      ring->awake_ = !ring->reader_.AnnounceSleep();
    }
    return !ring->awake_;
  });
  return worked;
}

Hub::Armed RingHub::Arm(Nanos now) {
  Armed armed;
  RemoveIf(awake_, [&](RingBackend* ring) {
    ring->awake_ = !ring->reader_.AnnounceSleep();
    // The engine's timer for the hold covers a ring that waits for a target.
    armed.worked |= ring->awake_ && !ring->sink_.Holding();
    return !ring->awake_;
  });
  for (const RingBackend* ring : stalled_)
    armed.Add({false, std::clamp(now - ring->stalled_at_, kFirstBackoff, kLongestBackoff)});
  return armed;
}

}  // namespace ringlane
