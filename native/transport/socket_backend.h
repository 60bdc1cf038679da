// A link's socket. It always carries heartbeats and acknowledgements, and without UCX the data too.
#pragma once

#include <optional>

#include "base/poller.h"
#include "tls/session.h"
#include "transport/backend.h"

namespace ringlane {

struct Socket {
  Fd fd;
  std::unique_ptr<TlsSession> tls;  // Null in the clear.
};

class SocketBackend final : public Backend, Pollable {
 public:
  SocketBackend(Poller& poller, Socket socket, Sink& sink);
  ~SocketBackend() override { poller_.Remove(socket_.get()); }

  bool Send(Outbox& outbox) override;
  void Resume() override { Watch(); }
  void Drain() override;

  // These overtake data at the next packet boundary. Only the newest of each kind is kept.
  void QueueAck(uint32_t count) { ack_ = count; }
  void QueueBeat(const BeatBody& beat);
  // The same for whole packets, all of which are kept.
  void QueuePacket(std::string_view bytes) { control_.append(bytes); }
  size_t queued_bytes() const { return control_.size(); }
  // Returns false if the socket is full.
  bool SendControl();

 private:
  void OnReady(uint32_t events) override;
  // Returns whether there may be more.
  bool Read(size_t& budget);
  void Decrypt(std::string_view ciphertext);
  // Returns how many bytes are off the caller's hands.
  size_t Write(iovec* spans, size_t count);
  void SendCiphertext();
  void FailWithErrno();
  size_t SendSpans(iovec* spans, size_t count);
  void Watch();

  Poller& poller_;
  Fd socket_;
  std::unique_ptr<TlsSession> tls_;
  Sink& sink_;
  uint32_t events_;
  bool full_ = false;
  bool mid_packet_ = false;
  std::optional<BeatBody> beat_;
  std::optional<uint32_t> ack_;
  std::string control_;
};

}  // namespace ringlane
