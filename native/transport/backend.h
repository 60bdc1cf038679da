// The interface between a link and what carries its bytes: TCP or UCX.
#pragma once

#include <string>
#include <string_view>

#include "protocol/outbox.h"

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

}  // namespace ringlane
