// A link's socket. It always carries heartbeats, acknowledgements and descriptors, and without UCX the other
// packets too.
#pragma once

#include <optional>

#include "base/poller.h"
#include "base/socket.h"
#include "tls/session.h"
#include "transport/backend.h"

namespace ringlane {

class SocketBackend final : public Backend, Pollable {
 public:
  // `tls` is null in the clear.
  SocketBackend(Poller& poller, std::shared_ptr<Socket> socket, std::shared_ptr<TlsSession> tls, Sink& sink);
  ~SocketBackend() override { poller_.Remove(socket_->fd()); }

  bool Send(Outbox& outbox) override;
  void Resume() override { Watch(); }
  void Drain() override;

  // These overtake data at the next packet boundary. Only the newest of each kind is kept.
  void QueueAck(uint32_t count) { ack_ = count; }
  void QueueBeat(const BeatBody& beat);
  // The same for whole packets, all of which are kept.
  void QueuePacket(PacketHeader header, std::string_view body = {}, Files files = {});
  ForeignFd TakeDescriptor() { return socket_->TakeDescriptor(); }
  bool full() const { return full_; }
  size_t queued_bytes() const { return control_.size(); }
  // Returns false if the socket is full.
  bool SendControl();

 private:
  struct Passing {
    // Where their packet starts, among all the bytes that `control_` has had.
    uint64_t at;
    Files files;
  };

  void OnReady(uint32_t events) override;
  size_t ScratchFor(size_t due) const;
  // Returns whether there may be more.
  bool Read(size_t& budget, bool draining);
  // Returns how many bytes of `control_` have left.
  size_t WriteControl();
  void Decrypt(std::string_view ciphertext);
  // Returns how many bytes are off the caller's hands.
  size_t Write(iovec* spans, size_t count, int flags = 0);
  void SendCiphertext(int flags = 0);
  void FailWithErrno();
  size_t OnSent(ssize_t result);
  void Watch();

  Poller& poller_;
  const std::shared_ptr<Socket> socket_;
  const std::shared_ptr<TlsSession> tls_;
  Sink& sink_;
  uint32_t events_;
  bool full_ = false;
  bool after_large_ = false;
  bool mid_packet_ = false;
  std::optional<BeatBody> beat_;
  std::optional<uint32_t> ack_;
  std::string control_;
  uint64_t control_sent_ = 0;
  std::deque<Passing> passing_;
};

}  // namespace ringlane
