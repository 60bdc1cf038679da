// Descriptors, errno and the clock.
#pragma once

#include <time.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <system_error>
#include <utility>

namespace ringlane {

inline int Checked(int result, const char* call) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), call);
  return result;
}

class Fd {
 public:
  explicit Fd(int fd = -1) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  ~Fd() {
    if (fd_ >= 0) close(fd_);
  }
  int get() const { return fd_; }
  int Release() { return std::exchange(fd_, -1); }

 private:
  int fd_;
};

// Clears an eventfd or a timerfd. Returns whether it had fired.
inline bool ReadCounter(int fd) {
  uint64_t count;
  return read(fd, &count, sizeof count) > 0;
}

using Nanos = int64_t;
constexpr Nanos kMicro = 1000;
constexpr Nanos kMilli = 1000 * kMicro;
constexpr Nanos kSecond = 1000 * kMilli;

// Unlike CLOCK_MONOTONIC, it runs on while the machine is suspended, as the peers' clocks do.
inline Nanos Now() {
  timespec time;
  clock_gettime(CLOCK_BOOTTIME, &time);
  return time.tv_sec * kSecond + time.tv_nsec;
}

inline double Millis(Nanos time) { return double(time) / kMilli; }

}  // namespace ringlane
