#include "transport/shm/ring_backend.h"

#include "link/link.h"

namespace ringlane {
namespace {

// How long a reader may leave its ring full before its engine is asked to empty it.
constexpr Nanos kPatience = kMilli;
// Less room than this is not worth a frame of its own.
constexpr uint32_t kLeastBulkBytes = 1024;

struct FrameHeader {
  uint32_t word;  // kind << 24 | length
  uint32_t tag;
};

size_t Padded(size_t length) { return (length + 7) & ~size_t(7); }

}  // namespace

RingBackend::RingBackend(RingHub& hub, Link& link, Sink& sink, RingMemory memory)
    : hub_(hub),
      link_(link),
      sink_(sink),
      peer_bell_(memory.peer_bell),
      writer_(memory.outbound, memory.words),
      reader_(memory.inbound, memory.words),
      awake_(!hub.assist_) {
  if (hub_.assist_) return;
  hub_.readers_.push_back(this);
  hub_.awake_.push_back(this);
}

RingBackend::~RingBackend() {
  for (auto* list : {&hub_.readers_, &hub_.awake_, &hub_.stalled_})
    list->erase(std::remove(list->begin(), list->end(), this), list->end());
}

bool RingBackend::Send(Outbox& outbox) {
  bool room = !stalled_;
  for (size_t total = 0; room && total < kTurnBytes && !outbox.empty();) room = WriteNext(outbox, total);
  Publish();
  if (outbox.empty()) writer_.HandBack(outbox.additions());
  if (!room && !std::exchange(stalled_, true)) {
    stalled_at_ = Now();
    nudged_ = false;
    hub_.stalled_.push_back(this);
  }
  return room;
}

bool RingBackend::WriteNext(Outbox& outbox, size_t& total) {
  const auto [header, body] = outbox.Front();
  size_t part = body.size();
  if (header.kind == PacketKind::Data) {
    part = std::min<size_t>(part, writer_.Room(8));
    if (part == 0) return false;
    memcpy(writer_.Claim(part), body.data(), part);
  } else if (header.kind == PacketKind::Bulk) {
    const uint32_t room = writer_.Room(sizeof(FrameHeader) + std::min<size_t>(Padded(part), kLeastBulkBytes));
    if (room == 0) return false;
    part = std::min<size_t>({part, room - sizeof(FrameHeader), peer_ring::BulkBytes});
    const BulkEnd end = part == body.size() ? header.end : BulkEnd::More;
    const FrameHeader frame{uint32_t(peer_ring::BulkFrame << 24 | part), header.slot | uint32_t(end) << 8};
    uint8_t* place = writer_.Claim(sizeof frame + Padded(part));
    memcpy(place, &frame, sizeof frame);
    if (part > 0) memcpy(place + sizeof frame, body.data(), part);
    // So that the reader copies one frame out while the next is copied in.
    Publish();
  } else if (header.kind != PacketKind::Probe) {
    // A mark is for the peer's engine, which listens on the socket. All before it must be in the ring.
    Publish();
    link_.SendControl(header);
  }
  outbox.ConsumeBody(part);
  total += part;
  return true;
}

void RingBackend::Publish() {
  if (writer_.Publish()) RingPipe(peer_bell_);
}

bool RingBackend::CheckStall(Nanos now) {
  if (writer_.HasFreeBlock()) {
    stalled_ = false;
    sink_.Writable();
  } else if (now - stalled_at_ >= kPatience && !std::exchange(nudged_, true)) {
    link_.SendControl({0, PacketKind::Nudge});
  }
  return !stalled_;
}

bool RingBackend::Read(bool may_hold) {
  const PeerReader::Outcome outcome = reader_.Take([this, may_hold](std::string_view bytes) {
    if (!hub_.assist_) return Unpack(bytes, may_hold);
    // As they are: the application has read some of this stream itself, and only it knows the state.
    link_.PostData(bytes);
    return bytes.size();
  });
  if (outcome == PeerReader::Outcome::Corrupt) sink_.Fail(Ending::Protocol, "it corrupted its ring");
  sink_.CheckBacklog(0);
  if (outcome == PeerReader::Outcome::Empty) return false;
  if (hub_.assist_) link_.Post(Completion::Moved, {double(int32_t(reader_.cursor()))});
  return true;
}

// Makes packets of the frames, so that large messages go straight to their targets. Returns the bytes taken.
size_t RingBackend::Unpack(std::string_view bytes, bool may_hold) {
  size_t start = 0, at = 0;
  const auto pass_on_frames = [&] {
    if (at == start) return;
    Receive({uint32_t(at - start), PacketKind::Data});
    sink_.Receive(bytes.substr(start, at - start));
  };
  while (at < bytes.size()) {
    if (bulk_left_ > 0) {
      if (may_hold && sink_.Holding()) break;
      const size_t part = std::min(bulk_left_, bytes.size() - at);
      sink_.Receive(bytes.substr(at, part));
      bulk_left_ -= part;
      start = at += Padded(part);
    } else if (frame_left_ > 0) {
      const size_t part = std::min(frame_left_, bytes.size() - at);
      frame_left_ -= part;
      at += part;
    } else {
      FrameHeader frame;
      memcpy(&frame, bytes.data() + at, sizeof frame);
      const uint32_t length = frame.word & 0xffffff;
      if (frame.word >> 24 == peer_ring::BulkFrame) {
        pass_on_frames();
        Receive({length, PacketKind::Bulk, uint8_t(frame.tag), BulkEnd(uint8_t(frame.tag >> 8))});
        bulk_left_ = length;
        start = at += sizeof frame;
      } else {
        frame_left_ = sizeof frame + Padded(length);
      }
    }
  }
  pass_on_frames();
  return at;
}

void RingBackend::Receive(PacketHeader header) {
  sink_.Receive({reinterpret_cast<const char*>(&header), sizeof header});
}

}  // namespace ringlane
