#include "transport/socket_backend.h"

#include <sys/epoll.h>
#include <sys/socket.h>

#include <algorithm>

namespace ringlane {
namespace {

constexpr size_t kPacketsPerWrite = 16;
constexpr size_t kScratchBytes = 192 * 1024, kFramesBytes = 64 * 1024, kGlimpseBytes = 512;
// So much is encrypted for one write: few system calls, while the cache still has it.
constexpr size_t kEncryptBytes = 128 * 1024;
// More than a socket buffer holds, so that only a peer that is still sending reaches it.
constexpr size_t kDrainBytes = 64 * 1024 * 1024;

}  // namespace

SocketBackend::SocketBackend(Poller& poller, std::shared_ptr<Socket> socket, std::shared_ptr<TlsSession> tls,
                             Sink& sink)
    : poller_(poller), socket_(std::move(socket)), tls_(std::move(tls)), sink_(sink), events_(EPOLLIN) {
  poller_.Add(socket_->fd(), events_, this);
}

bool SocketBackend::Send(Outbox& outbox) {
  if (!SendControl()) return false;
  iovec spans[2 * kPacketsPerWrite];
  // Control that is waiting for a boundary gets one by ending this write with the packet.
  const size_t packets = ack_ || beat_ || !control_.empty() ? 1 : kPacketsPerWrite;
  const size_t count = outbox.Peek(spans, packets);
  // The end of a packet that more of its message must follow can wait to fill a TCP segment.
  if (count > 0) outbox.Consume(Write(spans, count, outbox.EndsMidway(packets) ? MSG_MORE : 0));
  mid_packet_ = outbox.mid_packet();
  return SendControl();
}

void SocketBackend::QueueBeat(const BeatBody& beat) {
  beat_ = beat;
  // A link that has gone quiet should not keep the room that its largest write took.
  if (tls_) tls_->output().shrink_to_fit();
}

void SocketBackend::QueuePacket(PacketHeader header, std::string_view body, Files files) {
  if (!files.empty()) {
    header.slot = files.size();
    passing_.push_back({control_sent_ + control_.size(), std::move(files)});
  }
  control_.append(BytesOf(header)).append(body);
}

bool SocketBackend::SendControl() {
  while (!full_ && !mid_packet_ && (!control_.empty() || ack_ || beat_)) {
    if (control_.empty()) {
      if (ack_) control_.append(BytesOf(PacketHeader{*ack_, PacketKind::Ack}));
      if (beat_)
        control_.append(BytesOf(PacketHeader{sizeof *beat_, PacketKind::Beat})).append(BytesOf(*beat_));
      ack_.reset();
      beat_.reset();
    }
    const size_t written = WriteControl();
    control_.erase(0, written);
    control_sent_ += written;
  }
  return !full_;
}

// Descriptors go with the first byte of their packet, so the peer has them when it has that.
size_t SocketBackend::WriteControl() {
  const bool passes = !passing_.empty() && passing_.front().at == control_sent_;
  const bool last = passing_.size() == size_t(passes);
  iovec span{control_.data(), last ? control_.size() : passing_[passes].at - control_sent_};
  if (!passes) return Write(&span, 1);
  std::vector<int> descriptors;
  for (const std::shared_ptr<Fd>& file : passing_.front().files) descriptors.push_back(file->get());
  ssize_t result = socket_->Send(&span, 1, descriptors);
  if (result < 0 && errno == ETOOMANYREFS) {
    // This user has too many on their way to peers that do not read. The packet goes without.
    control_[offsetof(PacketHeader, slot)] = 0;
    result = 0;
  }
  if (result >= 0) passing_.pop_front();
  return OnSent(result);
}

size_t SocketBackend::Write(iovec* spans, size_t count, int flags) {
  if (!tls_) return OnSent(socket_->Send(spans, count, {}, flags));
  try {
    const size_t taken = tls_->Encrypt(spans, count, kEncryptBytes);
    size_t total = 0;
    for (size_t i = 0; i < count; i++) total += spans[i].iov_len;
    SendCiphertext(taken < total ? MSG_MORE : flags);
    return taken;
  } catch (const TlsError& error) {
    sink_.Fail(Ending::Failed, std::string("TLS failed: ") + error.what());
    full_ = true;
    return 0;
  }
}

// While any is left over, the socket counts as full, so no more is made.
void SocketBackend::SendCiphertext(int flags) {
  std::string& output = tls_->output();
  while (!full_ && !output.empty()) {
    iovec span{output.data(), output.size()};
    output.erase(0, OnSent(socket_->Send(&span, 1, {}, flags)));
  }
}

size_t SocketBackend::OnSent(ssize_t result) {
  if (result >= 0) return result;
  if (errno == EINTR) return 0;
  if (errno != EAGAIN) FailWithErrno();
  full_ = true;
  Watch();
  return 0;
}

// Other errors, such as a timeout, come from this host, and say nothing of the peer.
void SocketBackend::FailWithErrno() {
  const bool closed = errno == ECONNRESET || errno == EPIPE;
  sink_.Fail(closed ? Ending::Disconnected : Ending::Failed, std::generic_category().message(errno));
}

void SocketBackend::OnReady(uint32_t events) {
  if (events & EPOLLOUT) {
    full_ = false;
    if (tls_) SendCiphertext();
    sink_.Writable();
  }
  if (events & (EPOLLERR | EPOLLHUP)) Drain();
  size_t budget = kTurnBytes;
  while ((events & EPOLLIN) && !sink_.Holding() && Read(budget, false)) continue;
  Watch();
}

void SocketBackend::Drain() {
  for (size_t budget = kDrainBytes; Read(budget, true);) continue;
}

// `due` bytes have a buffer that the application named. Those of a large message that are read before it has
// one are copied twice more, so little is taken beyond them, or behind them.
size_t SocketBackend::ScratchFor(size_t due) const {
  const size_t glimpse = tls_ ? TlsSession::kRecordBytes : kGlimpseBytes;
  if (due == 0) return after_large_ ? glimpse : kFramesBytes;
  return tls_ ? std::min(due + glimpse, kScratchBytes) : sizeof(PacketHeader);
}

// A short read may only mean that descriptors came, so one that is `draining` goes on.
bool SocketBackend::Read(size_t& budget, bool draining) {
  char scratch[kScratchBytes];
  const iovec due = sink_.Destination(), place = tls_ ? iovec{} : due;
  iovec spans[2] = {place, {scratch, ScratchFor(due.iov_len)}};
  after_large_ = due.iov_len > 0;
  const ssize_t result = socket_->Receive(spans, 2);
  if (result <= 0) {
    if (result == 0) {
      sink_.Fail(Ending::Disconnected, "end of file");
    } else if (errno != EAGAIN && errno != EINTR) {
      FailWithErrno();
    }
    return false;
  }
  const size_t bytes = result, in_place = std::min(bytes, place.iov_len);
  if (in_place > 0) sink_.ReceivedInPlace(in_place);
  if (tls_)
    Decrypt({scratch, bytes});
  else if (bytes > in_place)
    sink_.Receive({scratch, bytes - in_place});
  budget -= std::min(budget, bytes);
  return budget > 0 && (draining || bytes == place.iov_len + spans[1].iov_len);
}

// All of it, held or not, since the socket would not report what waited in the session.
void SocketBackend::Decrypt(std::string_view ciphertext) {
  char record[TlsSession::kRecordBytes];
  tls_->Feed(ciphertext);
  try {
    for (;;) {
      const iovec place = sink_.Destination();
      const bool in_place = place.iov_len > 0;
      const size_t bytes =
          in_place ? tls_->Decrypt(place.iov_base, place.iov_len) : tls_->Decrypt(record, sizeof record);
      if (bytes == 0) return;
      if (in_place)
        sink_.ReceivedInPlace(bytes);
      else
        sink_.Receive({record, bytes});
    }
  } catch (const TlsError& error) {
    sink_.Fail(Ending::Protocol, std::string("it sent what TLS refuses (") + error.what() + ")");
  }
}

void SocketBackend::Watch() {
  const uint32_t events = (sink_.Holding() ? 0u : EPOLLIN) | (full_ ? EPOLLOUT : 0u);
  if (events != events_) poller_.Change(socket_->fd(), events_ = events, this);
}

}  // namespace ringlane
