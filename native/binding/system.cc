// The system calls that Node does not offer.
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <cstring>

#include "base/posix.h"
#include "binding/binding.h"
#include "memory/lockable.h"

namespace ringlane {
namespace {

// Fills in one end of a socket's identity. An IPv4 address mapped into IPv6 counts as IPv4.
uint8_t Describe(const sockaddr_storage& end, __be16& port, __be32* address) {
  if (end.ss_family == AF_INET) {
    const auto& v4 = reinterpret_cast<const sockaddr_in&>(end);
    port = v4.sin_port;
    address[0] = v4.sin_addr.s_addr;
    return AF_INET;
  }
  const auto& v6 = reinterpret_cast<const sockaddr_in6&>(end);
  const bool mapped = IN6_IS_ADDR_V4MAPPED(&v6.sin6_addr);
  port = v6.sin6_port;
  memcpy(address, v6.sin6_addr.s6_addr + (mapped ? 12 : 0), mapped ? 4 : 16);
  return mapped ? AF_INET : AF_INET6;
}

// Asks the kernel who owns the other end of a connection. It knows only if that end is on this host.
double PeerUid(int fd) {
  sockaddr_storage local{}, remote{};
  socklen_t local_size = sizeof local, remote_size = sizeof remote;
  if (getsockname(fd, reinterpret_cast<sockaddr*>(&local), &local_size) != 0 ||
      getpeername(fd, reinterpret_cast<sockaddr*>(&remote), &remote_size) != 0) {
    return -1;
  }
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request{};
  request.header = {sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, 0, 0};
  inet_diag_sockid& id = request.body.id;
  request.body.sdiag_family = Describe(remote, id.idiag_sport, id.idiag_src);
  Describe(local, id.idiag_dport, id.idiag_dst);
  request.body.sdiag_protocol = IPPROTO_TCP;
  id.idiag_cookie[0] = id.idiag_cookie[1] = INET_DIAG_NOCOOKIE;

  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } answer{};
  const Fd netlink(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  const bool known = send(netlink.get(), &request, sizeof request, 0) > 0 &&
                     recv(netlink.get(), &answer, sizeof answer, MSG_DONTWAIT) == sizeof answer &&
                     answer.header.nlmsg_type == SOCK_DIAG_BY_FAMILY &&
                     answer.body.idiag_state == TCP_ESTABLISHED;
  return known ? double(answer.body.idiag_uid) : -1;
}

void PinThread(const Napi::CallbackInfo& call) {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  CPU_SET(Uint32(call[0]), &cpus);
  Checked(sched_setaffinity(0, sizeof cpus, &cpus), "sched_setaffinity");
}

// Only advice, for the whole pages of a view: a kernel that has none loses nothing but speed.
void AdviseHugePages(const Napi::CallbackInfo& call) {
  Napi::Uint8Array view = call[0].As<Napi::Uint8Array>();
  const uintptr_t page = getpagesize(), data = reinterpret_cast<uintptr_t>(view.Data());
  const uintptr_t start = (data + page - 1) & -page, end = (data + view.ElementLength()) & -page;
  if (start < end) madvise(reinterpret_cast<void*>(start), end - start, MADV_HUGEPAGE);
}

template <typename Compute>
Napi::Function NumberFunction(Napi::Env env, Compute compute) {
  return Napi::Function::New(env, [compute](const Napi::CallbackInfo& call) {
    return Napi::Number::New(call.Env(), double(compute(call[0])));
  });
}

}  // namespace

void ExportSystem(Napi::Env env, Napi::Object exports) {
  exports["addressOf"] = NumberFunction(
      env, [](Napi::Value view) { return reinterpret_cast<uintptr_t>(view.As<Napi::Uint8Array>().Data()); });
  exports["duplicate"] = NumberFunction(env, [](Napi::Value fd) {
    return Checked(fcntl(Uint32(fd), F_DUPFD_CLOEXEC, 3), "duplicating the socket");
  });
  exports["peerUid"] = NumberFunction(env, [](Napi::Value fd) { return PeerUid(Uint32(fd)); });
  exports["descriptorLimit"] = NumberFunction(env, [](Napi::Value) {
    rlimit limit;
    Checked(getrlimit(RLIMIT_NOFILE, &limit), "getrlimit");
    return limit.rlim_cur;
  });
  exports["lockableBytes"] = NumberFunction(env, [](Napi::Value) { return LockableBytes(); });
  exports["adviseHugePages"] = Napi::Function::New(env, AdviseHugePages);
  exports["ringPeer"] =
      Napi::Function::New(env, [](const Napi::CallbackInfo& call) { RingPipe(Uint32(call[0])); });
  exports["pinThread"] = Napi::Function::New(env, PinThread);
  exports["yieldCpu"] = Napi::Function::New(env, [](const Napi::CallbackInfo&) { sched_yield(); });
}

}  // namespace ringlane
