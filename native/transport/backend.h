// The interface between a link and what carries its bytes: a socket, or UCX's messages.
#pragma once

#include <string>
#include <string_view>

#include "base/posix.h"
#include "transport/outbox.h"

namespace ringlane {

// The link, as a backend sees it. None of these calls back into the backend's sends.
class Sink {
 public:
  virtual void Receive(std::string_view bytes) = 0;
  // Where the next bytes belong, if that is a buffer that the application named. Else it is empty.
  virtual iovec Destination() = 0;
  virtual void ReceivedInPlace(size_t bytes) = 0;
  // True while reading on would cost a copy, because the application is about to name a buffer.
  virtual bool Holding() const = 0;
  // A backend that was full has room again.
  virtual void Writable() = 0;
  virtual void Fail(Ending ending, std::string detail) = 0;

  // For rendezvous. The packet's body follows, in place or not. Returns false if that must wait for Resume.
  virtual bool BeginFetched(const BulkPart& part) = 0;
  // Where a packet that is still to come belongs, or null if the application has not said.
  virtual uint8_t* TargetOf(const BulkPart& part) = 0;
  // The peer has fetched this many packets in all.
  virtual void Fetched(uint32_t count) = 0;
  // Fails the link if the backend holds more of the peer's bytes than an honest peer would send.
  virtual void CheckBacklog(size_t bytes) = 0;
  virtual void CountCopy(size_t bytes) = 0;
  // Memory has been registered, unless `problem` says why not.
  virtual void Registered(const std::string& problem) = 0;

 protected:
  ~Sink() = default;
};

class Backend {
 public:
  // How much one link moves in one direction before the others get a turn.
  static constexpr size_t kTurnBytes = 256 * 1024;

  virtual ~Backend() = default;
  // Returns false if it is full, and will call Sink::Writable.
  virtual bool Send(Outbox& outbox) = 0;
  // Sink::Holding has turned false.
  virtual void Resume() = 0;
  // Delivers what has already arrived, held or not.
  virtual void Drain() = 0;
};

// The backends of one kind that an engine must poll, because no descriptor tells it of all their work.
class Hub {
 public:
  // A backend that stays idle for this long is armed, so that a step's cost follows the busy peers.
  static constexpr Nanos kIdle = kMilli;
  // Room in a full queue wakes no sender, so a stalled one looks again after a pause that doubles.
  static constexpr Nanos kFirstBackoff = 50 * kMicro;
  static constexpr Nanos kLongestBackoff = 20 * kMilli;

  struct Armed {
    bool worked = false;
    // If not 0, something could not be armed and wants another look after this long.
    Nanos retry = 0;

    void Add(Armed other) {
      worked |= other.worked;
      if (other.retry > 0 && (retry == 0 || other.retry < retry)) retry = other.retry;
    }
  };

  virtual ~Hub() = default;
  // Progresses those that are not armed. Returns whether any did something.
  virtual bool Progress(Nanos now) = 0;
  virtual Armed Arm(Nanos now) = 0;
  // Some backend is not armed.
  virtual bool polling() const = 0;
  // Some send waits for room, which only progress will notice.
  virtual bool stalled() const = 0;
};

}  // namespace ringlane
