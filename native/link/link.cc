#include "link/link.h"

#include <cmath>

namespace ringlane {
namespace {

// How long a large message waits for the application to name its buffer, before it goes through the ring.
constexpr Nanos kHold = 2 * kMilli;
// How many of a peer's segments may wait for the application to take them.
constexpr size_t kMostMappings = 2048 + 2 * remote_limit::Attachments;

}  // namespace

Link::Link(LinkContext& context, uint32_t id, bool over_ucx, size_t inbound_limit)
    : context_(context),
      id_(id),
      inbound_limit_(inbound_limit),
      outbox_(context.blocks, counts_),
      data_(*this, over_ucx ? Inbound::kData : Inbound::kData | Inbound::kControl),
      control_(*this, Inbound::kControl),
      hold_(kHold),
      region_server_(std::in_place, *this, context.regions),
      region_client_(std::in_place, *this) {
  if (over_ucx) outbox_.CountCopies();
}

// The peer takes the socket's end for a sign that its regions are no longer mapped here.
Link::~Link() {
  if (region_client_) region_client_->Unmap();
}

void Link::Keep(uint64_t id, std::shared_ptr<Segment> segment) {
  if (ending_ || context_.mapped.Count(id_) >= kMostMappings)
    throw std::runtime_error("no more can be mapped");
  context_.mapped.Put(id_, id, std::move(segment));
}

std::vector<ForeignFd> Link::TakeDescriptors(size_t count) {
  std::vector<ForeignFd> descriptors;
  while (socket_ && descriptors.size() < count) descriptors.push_back(socket_->TakeDescriptor());
  return descriptors;
}

void Link::UseRma(Nanos hold, bool atomics) {
  device_atomics_ = atomics;
  one_sided_ = true;
  hold_ = hold;
  ucx_->UseRma();
  control_.CarryAlso(Bit(PacketKind::Fetched));
}

void Link::OnOffer(uint32_t segment, size_t descriptors) {
  try {
    // The file is kept only where the loan may be passed on.
    Quota* quota = sharing() == Sharing::OwnUser ? &Quota::loans : nullptr;
    const Mapping mapping = segment & kPrivateSegment ? Mapping::Private : Mapping::Write;
    Keep(segment, std::make_shared<Segment>(std::move(TakeDescriptors(descriptors).at(0)), mapping, quota));
    SendControl({segment, PacketKind::Mapped, 1});
  } catch (const std::exception&) {
    // The peer sends a copy instead.
    SendControl({segment, PacketKind::Mapped, 0});
  }
}

bool Link::OnRemote(const PacketHeader& header, std::string_view body) {
  try {
    if (header.kind == PacketKind::Access) return region_server_->OnAccess(body);
    return region_client_->OnAnswer(body, TakeDescriptors(header.slot));
  } catch (const std::exception& error) {
    Fail(Ending::Failed, error.what());
    return true;
  }
}

bool Link::OnFetched(uint32_t count) {
  if (!one_sided_ || !ucx_->OnFetched(count, outbox_)) return false;
  Report();
  if (!outbox_.empty()) WantSend();
  return true;
}

void Link::Report() {
  const auto [eager, rendezvous, copied, registrations] = std::exchange(counts_, {});
  if (eager + rendezvous + copied + registrations > 0)
    Post(Completion::Counted, {double(eager), double(rendezvous), double(copied), double(registrations)});
  if (const uint32_t bulks = outbox_.TakeSentBulks()) Post(Completion::Sent, {double(bulks)});
}

void Link::SendPacket(PacketKind kind, std::string_view first, std::string_view second) {
  outbox().AddPacket(kind, first, second);
}

void Link::SendControl(PacketHeader header, std::string_view body, Files files) {
  socket_->QueuePacket(header, body, std::move(files));
  WantSend();
}

void Link::Attach(std::shared_ptr<Socket> socket, std::shared_ptr<TlsSession> tls, LinkSettings settings,
                  Heartbeat heartbeat, std::string_view already_read) {
  settings_ = settings;
  heartbeat_ = heartbeat;
  // Silence is counted from the next tick, so never from before the link began.
  heard_ = true;
  Inbound& from_socket = ucx_ ? control_ : data_;
  if (sharing() != Sharing::Nobody) from_socket.CarryAlso(Inbound::kSharing);
  socket_ = std::make_unique<SocketBackend>(context_.poller, std::move(socket), std::move(tls), from_socket);
  if (beats()) Beat();
  control_.Release();
  data_.Release();
  if (one_sided_) ucx_->Resume();
  from_socket.Receive(already_read);
}

void Link::SetTarget(uint32_t slot, uint32_t sequence, uint8_t* start, size_t size) {
  const bool held = data_.Holding();
  data_.SetTarget(slot, sequence, start, size);
  if (held) backend().Resume();
  if (one_sided_ && !start)
    ucx_->AfterReads([this, slot, sequence] {
      Post(Completion::Withdrawn, {double(slot), double(sequence)});
    });
}

void Link::WantSend() {
  if (!std::exchange(queued_, true)) context_.sending.push_back(id_);
}

void Link::Send() {
  queued_ = false;
  if (ending_) return;
  const bool room = backend().Send(outbox_);
  if (ucx_ && socket_) socket_->SendControl();
  Report();
  if (room && !outbox_.empty()) WantSend();
  if (attached() && outbox_.copied_bytes() + socket_->queued_bytes() > settings_.outbound_limit) {
    Fail(Ending::Protocol, "it granted credit for data that it has not read");
  }
}

bool Link::Flush() {
  while (!ending_ && !outbox_.empty() && socket_->Send(outbox_)) continue;
  return !ending_ && outbox_.empty();
}

bool Link::WriteThrough(const uint8_t* bytes, size_t length, uint8_t slot, BulkEnd end) {
  if (ucx_ || !socket_ || ending_) return false;
  WantSend();
  // One packet of frames, which is mostly the message's announcement, goes in the same write.
  if (socket_->full() || (outbox_.packets() > 1 && !Flush())) return false;
  outbox_.AddBulk(bytes, length, slot, end);
  if (!Flush()) outbox_.KeepRest();
  return true;
}

void Link::BeginHold() {
  if (std::exchange(hold_until_, context_.now + hold_) == 0) context_.holding.push_back(id_);
}

Nanos Link::CheckHold() {
  if (data_.Holding()) {
    if (context_.now < hold_until_) return hold_until_ - context_.now;
    data_.GiveUpHold();
    backend().Resume();
  }
  return hold_until_ = 0;
}

void Link::Acknowledge() {
  if (!socket_) return;
  // The peer may end the link on this acknowledgement, which can overtake what UCX carries.
  if (one_sided_ && std::exchange(fetches_acknowledged_, ucx_->fetched()) != ucx_->fetched())
    SendControl({fetches_acknowledged_, PacketKind::Fetched});
  socket_->QueueAck(++flushes_);
  WantSend();
}

bool Link::OverLimit(size_t more) const {
  return context_.completions.backlog_bytes(id_) + more > inbound_limit_;
}

void Link::Beat() {
  since_beat_ = 0;
  socket_->QueueBeat(heartbeat_.Make(Millis(context_.now)));
  WantSend();
}

bool Link::OnBeat(std::string_view body) {
  BeatBody beat;
  if (!Take(body, beat) || !std::isfinite(beat.sent + beat.echo + beat.offset)) return false;
  // Not the time of this step, which may have begun before the process was stopped.
  const double now = Millis(Now());
  heartbeat_.OnBeat(beat, now);
  // With as much as the clocks can drift apart before the next beat.
  settings_.clock->store(heartbeat_.Offset(now + Millis(settings_.beat)), std::memory_order_relaxed);
  return true;
}

void Link::Tick(Nanos ran, Nanos interval) {
  if (parting_) return Fail(Ending::Failed, "");
  if ((since_beat_ += ran) + interval > settings_.beat) Beat();
  silence_ += ran;
  if (!heard_ && silence_ >= settings_.timeout) socket_->Drain();
  if (std::exchange(heard_, false)) silence_ = 0;
  if (silence_ >= settings_.timeout) Fail(Ending::Silent, "");
}

void Link::ReportBlocked(bool blocked) {
  if (settings_.serves && !ending_) SendControl({blocked, PacketKind::Blocked});
}

void Link::Fail(Ending ending, std::string detail) {
  if (ending_ && !std::exchange(parting_, false)) return;
  ending_ = ending;
  if (detail_.empty() || ending == Ending::Protocol) detail_ = std::move(detail);
  context_.failed.push_back(id_);
}

// UCX fails alike when the peer dies and when the fabric is cut. A peer that lives answers with its own
// Hangup.
void Link::OnUcxFailed(std::string detail) {
  if (ending_) return;
  if (!attached()) return Fail(Ending::Failed, std::move(detail));
  ending_ = Ending::Failed;
  detail_ = std::move(detail);
  parting_ = true;
  HangUp();
}

void Link::HangUp() {
  if (!socket_ || std::exchange(hung_up_, true)) return;
  socket_->QueuePacket({0, PacketKind::Hangup});
  socket_->SendControl();
}

void Link::OnHangup() {
  peer_hung_up_ = true;
  Fail(Ending::Dropped, "it hung up");
}

// A Hangup is lost with the network, so a closed socket proves a death only within the lease.
Ending Link::Verdict() const {
  if (ending_ != Ending::Disconnected) return *ending_;
  const bool leased = settings_.beat == 0 || heartbeat_.Leased(Millis(Now()));
  return peer_hung_up_ || !leased ? Ending::Dropped : Ending::Disconnected;
}

void Link::End() {
  if (ending_ == Ending::Closed) {
    // The peer's close may be waiting for this acknowledgement.
    if (socket_) socket_->SendControl();
  } else if (ending_ != Ending::Protocol) {
    // End-of-file overtakes UCX's data, and UCX's errors overtake the last acknowledgement.
    if (ucx_) ucx_->Drain();
    if (socket_) socket_->Drain();
  }
  region_client_->Unmap();
  if (ending_ == Ending::Disconnected) region_server_->OnPeerGone();
  if (ending_ != Ending::Closed && ending_ != Ending::Disconnected) HangUp();
  ucx_.reset();
  socket_.reset();
  region_client_.reset();
  region_server_.reset();
  Post(Completion::Ended, {double(Verdict())}, detail_);
}

}  // namespace ringlane
