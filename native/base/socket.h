// A socket whose other end is not trusted, and the descriptors that come over it.
//
// Processes that share a descriptor share its flags, so a peer can clear O_NONBLOCK. Only a socket can be
// told not to block in each call. That is why a bell is a socket. Each link has a bell of its own, so that no
// peer can swallow another's wake-ups.
#pragma once

#include <sys/socket.h>
#include <sys/uio.h>

#include <deque>
#include <memory>
#include <string_view>
#include <vector>

#include "base/posix.h"

namespace ringlane {

using Files = std::vector<std::shared_ptr<Fd>>;

// A descriptor that another process has chosen. Closing one can block for as long as that process likes, as a
// lingering socket or a FUSE file does, so all but shared memory is closed on a thread of its own.
class ForeignFd {
 public:
  explicit ForeignFd(int fd = -1) : fd_(fd) {}
  ForeignFd(ForeignFd&&) = default;
  ~ForeignFd();

  int get() const { return fd_.get(); }
  // For whoever has checked what it is.
  Fd Accept() { return std::move(fd_); }

 private:
  Fd fd_;
};

// No call blocks, though the other process may share the descriptor and change its flags.
class Socket {
 public:
  // The most descriptors that an honest peer has waiting: those of two packets.
  static constexpr size_t kMostDescriptors = 4;

  // These throw. A Unix socket's `name` is a path, or starts with a zero byte.
  static std::shared_ptr<Socket> Connect(std::string_view name);
  static Fd Listen(std::string_view name);
  // One that hears what is sent on it, and so can wake every process that holds it.
  static std::shared_ptr<Socket> Loop();
  static std::shared_ptr<Socket> Adopt(ForeignFd fd, int type);

  explicit Socket(Fd fd);
  Socket(const Socket&) = delete;
  ~Socket();

  int fd() const { return fd_.get(); }
  // Null if no connection waits.
  std::shared_ptr<Socket> Accept();
  // Like recvmsg and sendmsg.
  ssize_t Receive(iovec* spans, size_t count);
  ssize_t Send(iovec* spans, size_t count, const std::vector<int>& descriptors = {}, int flags = 0);
  // Until this is called, descriptors that arrive are dropped.
  void ExpectDescriptors() { room_ = kMostDescriptors; }
  // The oldest that has arrived, or -1.
  ForeignFd TakeDescriptor();

  // As a bell. One that is full has been rung already.
  void Ring();
  // Reads and drops what has come, as far as one buffer goes. Returns whether there was anything.
  bool Clear();

 private:
  void Keep(msghdr& message);

  Fd fd_;
  const bool local_;
  size_t room_ = 0;
  std::deque<ForeignFd> descriptors_;
};

}  // namespace ringlane
