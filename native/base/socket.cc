#include "base/socket.h"

#include <fcntl.h>
#include <sys/un.h>

#include <cstddef>
#include <cstring>
#include <stdexcept>
#include <thread>

namespace ringlane {
namespace {

// The kernel's SCM_MAX_FD. What found no room here would be closed on this thread.
constexpr size_t kMostInMessage = 253;
constexpr int kBacklog = 4096;

struct ControlBuffer {
  alignas(cmsghdr) char bytes[CMSG_SPACE(kMostInMessage * sizeof(int))];
};

int OptionOf(int fd, int name) {
  int value = -1;
  socklen_t size = sizeof value;
  getsockopt(fd, SOL_SOCKET, name, &value, &size);
  return value;
}

Fd UnixSocket(int type) {
  return Fd(Checked(socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket"));
}

void Reach(decltype(connect) action, const char* call, int fd, std::string_view name) {
  sockaddr_un address{AF_UNIX, {}};
  const socklen_t size =
      offsetof(sockaddr_un, sun_path) + name.copy(address.sun_path, sizeof address.sun_path);
  Checked(action(fd, reinterpret_cast<sockaddr*>(&address), size), call);
}

}  // namespace

ForeignFd::~ForeignFd() {
  if (get() < 0 || fcntl(get(), F_GET_SEALS) >= 0) return;
  // So that not even the thread below waits for a socket.
  const linger off{};
  setsockopt(get(), SOL_SOCKET, SO_LINGER, &off, sizeof off);
  try {
    std::thread([fd = std::move(fd_)] {}).detach();
  } catch (const std::system_error&) {
    // With no thread to be had, it has been closed here.
  }
}

std::shared_ptr<Socket> Socket::Connect(std::string_view name) {
  Fd fd = UnixSocket(SOCK_STREAM);
  Reach(connect, "connect", fd.get(), name);
  return std::make_shared<Socket>(std::move(fd));
}

Fd Socket::Listen(std::string_view name) {
  Fd fd = UnixSocket(SOCK_STREAM);
  Reach(bind, "bind", fd.get(), name);
  Checked(listen(fd.get(), kBacklog), "listen");
  return fd;
}

std::shared_ptr<Socket> Socket::Loop() {
  Fd fd = UnixSocket(SOCK_DGRAM);
  // The kernel picks the name. Once it is connected, no other socket can send to it.
  Reach(bind, "bind", fd.get(), "");
  sockaddr_un address;
  socklen_t size = sizeof address;
  Checked(getsockname(fd.get(), reinterpret_cast<sockaddr*>(&address), &size), "getsockname");
  Checked(connect(fd.get(), reinterpret_cast<sockaddr*>(&address), size), "connect");
  return std::make_shared<Socket>(std::move(fd));
}

std::shared_ptr<Socket> Socket::Adopt(ForeignFd fd, int type) {
  if (fd.get() < 0)
    throw std::runtime_error("a descriptor did not arrive (is a forward in the way, or ulimit -n too low?)");
  if (OptionOf(fd.get(), SO_DOMAIN) != AF_UNIX || OptionOf(fd.get(), SO_TYPE) != type ||
      OptionOf(fd.get(), SO_ACCEPTCONN) != 0) {
    throw std::runtime_error("the peer passed something other than a Unix socket");
  }
  return std::make_shared<Socket>(fd.Accept());
}

Socket::Socket(Fd fd) : fd_(std::move(fd)), local_(OptionOf(fd_.get(), SO_DOMAIN) == AF_UNIX) {}

// What is unread may hold descriptors, which the kernel would close on this thread.
Socket::~Socket() {
  if (!local_) return;
  if (OptionOf(fd(), SO_TYPE) == SOCK_DGRAM) {
    // Others still use it, so it cannot be emptied.
    ForeignFd(fd_.Release());
    return;
  }
  shutdown(fd(), SHUT_RDWR);
  room_ = 0;
  while (Clear() || Accept()) continue;
}

std::shared_ptr<Socket> Socket::Accept() {
  Fd accepted(accept4(fd(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  return accepted.get() < 0 ? nullptr : std::make_shared<Socket>(std::move(accepted));
}

ssize_t Socket::Receive(iovec* spans, size_t count) {
  ControlBuffer control;
  msghdr message{};
  message.msg_iov = spans;
  message.msg_iovlen = count;
  if (local_) {
    message.msg_control = control.bytes;
    message.msg_controllen = sizeof control.bytes;
  }
  const ssize_t received = recvmsg(fd(), &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (received >= 0) Keep(message);
  return received;
}

void Socket::Keep(msghdr& message) {
  for (cmsghdr* part = CMSG_FIRSTHDR(&message); part; part = CMSG_NXTHDR(&message, part)) {
    // The other kind is SCM_PIDFD, which a peer that shares the socket can turn on.
    constexpr int kPidFd = 4;
    if (part->cmsg_level != SOL_SOCKET || (part->cmsg_type != SCM_RIGHTS && part->cmsg_type != kPidFd))
      continue;
    for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= part->cmsg_len; at += sizeof(int)) {
      int number;
      memcpy(&number, CMSG_DATA(part) + at, sizeof number);
      ForeignFd descriptor(number);
      if (descriptors_.size() < room_) descriptors_.push_back(std::move(descriptor));
    }
  }
}

ssize_t Socket::Send(iovec* spans, size_t count, const std::vector<int>& descriptors, int flags) {
  ControlBuffer control;
  msghdr message{};
  message.msg_iov = spans;
  message.msg_iovlen = count;
  if (const size_t bytes = descriptors.size() * sizeof(int)) {
    message.msg_control = memset(control.bytes, 0, CMSG_SPACE(bytes));
    message.msg_controllen = CMSG_SPACE(bytes);
    cmsghdr* part = CMSG_FIRSTHDR(&message);
    part->cmsg_len = CMSG_LEN(bytes);
    part->cmsg_level = SOL_SOCKET;
    part->cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(part), descriptors.data(), bytes);
  }
  return sendmsg(fd(), &message, MSG_DONTWAIT | MSG_NOSIGNAL | flags);
}

ForeignFd Socket::TakeDescriptor() {
  if (descriptors_.empty()) return ForeignFd();
  ForeignFd descriptor = std::move(descriptors_.front());
  descriptors_.pop_front();
  return descriptor;
}

void Socket::Ring() { send(fd(), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL); }

bool Socket::Clear() {
  char bytes[16 * 1024];
  iovec span{bytes, sizeof bytes};
  return Receive(&span, 1) > 0;
}

}  // namespace ringlane
