// Sockets while JavaScript has them: for the handshake, and as bells. Node's own sockets drop the descriptors
// that come over them, so the addon takes each socket over before Node has read from it.
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <sys/file.h>
#include <uv.h>

#include "binding/binding.h"

namespace ringlane {
namespace {

using Call = const Napi::CallbackInfo&;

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
  if (netlink.get() < 0 && (errno == EMFILE || errno == ENFILE)) Checked(-1, "socket");
  const bool known = send(netlink.get(), &request, sizeof request, 0) > 0 &&
                     recv(netlink.get(), &answer, sizeof answer, MSG_DONTWAIT) == sizeof answer &&
                     answer.header.nlmsg_type == SOCK_DIAG_BY_FAMILY &&
                     answer.body.idiag_state == TCP_ESTABLISHED;
  return known ? double(answer.body.idiag_uid) : -1;
}

Napi::Value Credentials(Call call) {
  const int fd = Share<Socket>(call[0])->fd();
  ucred peer{};
  socklen_t size = sizeof peer;
  const bool known = getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid != uid_t(-1);
  Napi::Object credentials = Napi::Object::New(call.Env());
  credentials["uid"] = known ? peer.uid : PeerUid(fd);
  credentials["pid"] = peer.pid;
  return credentials;
}

template <typename T>
Napi::Value DescribeFd(Napi::Env env, std::shared_ptr<T> object, int fd) {
  Napi::Object described = Napi::Object::New(env);
  described["fd"] = fd;
  described["handle"] = Hold(env, std::move(object));
  return described;
}

Napi::Value DescribeSocket(Napi::Env env, std::shared_ptr<Socket> socket) {
  return socket ? DescribeFd(env, socket, socket->fd()) : env.Undefined();
}

Napi::Value Adopt(Call call) {
  Fd fd(Checked(fcntl(Uint32(call[0]), F_DUPFD_CLOEXEC, 3), "dup"));
  return DescribeSocket(call.Env(), std::make_shared<Socket>(std::move(fd)));
}

// The second end is a bare descriptor, so that letting go of it here does not shut it down for the peer.
Napi::Value Pair(Call call) {
  int ends[2];
  Checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends), "socketpair");
  const auto own = std::make_shared<Socket>(Fd(ends[0]));
  const auto other = std::make_shared<Fd>(ends[1]);
  Napi::Array pair = Napi::Array::New(call.Env());
  pair[0u] = DescribeSocket(call.Env(), own);
  pair[1u] = DescribeFd(call.Env(), other, ends[1]);
  return pair;
}

Napi::Value Receive(Call call) {
  char bytes[64 * 1024];
  iovec span{bytes, sizeof bytes};
  const ssize_t received = Share<Socket>(call[0])->Receive(&span, 1);
  if (received < 0 && errno == EAGAIN) return call.Env().Undefined();
  return Napi::Buffer<char>::Copy(call.Env(), bytes, Checked(received, "read"));
}

Napi::Value Transmit(Call call) {
  const auto socket = Share<Socket>(call[0]);
  const std::string_view bytes = Bytes(call[1]);
  iovec span{const_cast<char*>(bytes.data()), bytes.size()};
  std::vector<int> descriptors;
  for (size_t i = 2; i < call.Length(); i++) descriptors.push_back(Uint32(call[i]));
  ssize_t sent = socket->Send(&span, 1, descriptors);
  // The peer will say that they did not come.
  if (sent < 0 && errno == ETOOMANYREFS) sent = socket->Send(&span, 1);
  return Napi::Number::New(call.Env(), sent < 0 && errno == EAGAIN ? 0 : Checked(sent, "write"));
}

Napi::Value LockFolder(Call call) {
  const auto folder = std::make_shared<Fd>(open(Text(call[0]).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  const bool taken = flock(folder->get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  return taken ? call.Env().Undefined() : Hold(call.Env(), folder);
}

// Its errors look like those of `net`.
template <typename Function>
void DefineSystemCall(Napi::Object exports, const char* name, Function function) {
  Define(exports, name, [function](Call call) -> Napi::Value {
    try {
      return function(call);
    } catch (const std::system_error& cause) {
      const std::string code = uv_err_name(-cause.code().value());
      const Napi::Error error = Napi::Error::New(call.Env(), std::string(cause.what()) + " (" + code + ")");
      error.Set("code", code);
      throw error;
    }
  });
}

}  // namespace

void ExportSocket(Napi::Env, Napi::Object exports) {
  DefineSystemCall(exports, "adoptSocket", Adopt);
  DefineSystemCall(exports, "socketPair", Pair);
  DefineSystemCall(exports, "receive", Receive);
  DefineSystemCall(exports, "transmit", Transmit);
  DefineSystemCall(exports, "loopSocket",
                   [](Call call) { return DescribeSocket(call.Env(), Socket::Loop()); });
  DefineSystemCall(exports, "connectUnix",
                   [](Call call) { return DescribeSocket(call.Env(), Socket::Connect(Text(call[0]))); });
  DefineSystemCall(exports, "listenUnix", [](Call call) {
    return DescribeSocket(call.Env(), std::make_shared<Socket>(Socket::Listen(Text(call[0]))));
  });
  DefineSystemCall(exports, "listenForNode", [](Call call) {
    return Napi::Number::New(call.Env(), Socket::Listen(Text(call[0])).Release());
  });
  Define(exports, "accept",
         [](Call call) { return DescribeSocket(call.Env(), Share<Socket>(call[0])->Accept()); });
  DefineSystemCall(exports, "credentialsOf", Credentials);
  Define(exports, "endWriting", [](Call call) { shutdown(Share<Socket>(call[0])->fd(), SHUT_WR); });
  Define(exports, "expectDescriptors", [](Call call) { Share<Socket>(call[0])->ExpectDescriptors(); });
  Define(exports, "takeSocket", [](Call call) {
    const int type = call[1].ToBoolean() ? SOCK_DGRAM : SOCK_STREAM;
    return DescribeSocket(call.Env(), Socket::Adopt(Share<Socket>(call[0])->TakeDescriptor(), type));
  });
  Define(exports, "takeSegment", [](Call call) {
    const Mapping mapping = call[1].ToBoolean() ? Mapping::Private : Mapping::Write;
    Quota* quota = call[2].ToBoolean() ? &Quota::loans : nullptr;
    return DescribeSegment(
        call.Env(), std::make_shared<Segment>(Share<Socket>(call[0])->TakeDescriptor(), mapping, quota));
  });
  Define(exports, "ring", [](Call call) { Share<Socket>(call[0])->Ring(); });
  Define(exports, "lockFolder", LockFolder);
}

}  // namespace ringlane
