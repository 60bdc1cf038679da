#include "link/inbound.h"

#include "link/link.h"

namespace ringlane {
namespace {

size_t LargestBody(PacketKind kind) {
  if (kind == PacketKind::Beat) return sizeof(BeatBody);
  if ((Bit(kind) & Inbound::kRemote) || kind == PacketKind::Piece) return kMaxAccessBody;
  return kind == PacketKind::Data || kind == PacketKind::Bulk || kind == PacketKind::Probe ? kPacketBytes : 0;
}

}  // namespace

void Inbound::Receive(std::string_view bytes) {
  link_.Heard();
  while (!bytes.empty() && !broken_) {
    size_t part;
    if (phase_ == Phase::Probed) {
      early_.append(bytes.data(), part = bytes.size());
    } else if (body_left_ > 0) {
      part = std::min(bytes.size(), body_left_);
      Body(bytes.substr(0, part));
      if ((body_left_ -= part) == 0) EndPacket();
    } else {
      part = std::min(bytes.size(), sizeof header_ - header_filled_);
      memcpy(reinterpret_cast<char*>(&header_) + header_filled_, bytes.data(), part);
      if ((header_filled_ += part) == sizeof header_) BeginPacket(false);
    }
    bytes.remove_prefix(part);
  }
  CheckBacklog(early_.size());
}

void Inbound::CheckBacklog(size_t bytes) {
  if (link_.OverLimit(bytes)) Fail(Ending::Protocol, "it sent far more than its window allows");
}

bool Inbound::BeginFetched(const BulkPart& part) {
  if (phase_ != Phase::Open) return false;
  const Slot& slot = slots_[part.header.slot];
  if (header_filled_ > 0 || body_left_ > 0 || slot.finished != uint32_t(part.sequence) ||
      slot.received != part.offset) {
    Fail(Ending::Protocol, "it announced part of a message out of turn");
  } else {
    header_ = part.header;
    BeginPacket(true);
  }
  return true;
}

uint8_t* Inbound::TargetOf(const BulkPart& part) {
  const Slot& slot = slots_[part.header.slot];
  const bool fits = part.offset <= slot.size && part.header.length <= slot.size - part.offset;
  return slot.target && slot.finished == uint32_t(part.sequence) && fits ? slot.target + part.offset
                                                                         : nullptr;
}

void Inbound::BeginPacket(bool fetched) {
  header_filled_ = 0;
  const PacketKind kind = header_.kind;
  const bool bare = kind == PacketKind::Ack || kind == PacketKind::Offer || kind == PacketKind::Mapped ||
                    kind == PacketKind::Fetched || kind == PacketKind::Blocked;
  const size_t body = bare ? 0 : header_.length;
  if (!(carries_ & Bit(kind)) || (kind == PacketKind::Probe) != (phase_ == Phase::Probing) ||
      body > LargestBody(kind) || header_.slot >= kSlots || header_.end > BulkEnd::Abandoned) {
    return Fail(Ending::Protocol, "it sent a malformed packet");
  }
  if (kind == PacketKind::Bulk) {
    const Slot& slot = slots_[header_.slot];
    if (slot.target && slot.received + body > slot.size) {
      return Fail(Ending::Protocol, "it sent more of a message than it announced");
    }
    (fetched ? link_.counts().rendezvous : link_.counts().eager) += body;
    if (!slot.target && slot.received == 0 && body > 0 && hold_ == Hold::None) {
      hold_ = Hold::Waiting;
      link_.BeginHold();
    }
  }
  if (kind == PacketKind::Piece) body_.reserve(body);
  if ((body_left_ = body) == 0) EndPacket();
}

void Inbound::Body(std::string_view bytes) {
  if (header_.kind == PacketKind::Data) return link_.PostData(bytes);
  if (header_.kind == PacketKind::Probe) return;
  if (header_.kind != PacketKind::Bulk) return void(body_.append(bytes));
  CountCopy(bytes.size());
  Slot& slot = slots_[header_.slot];
  if (const iovec place = Destination(); place.iov_len > 0) {
    memcpy(place.iov_base, bytes.data(), bytes.size());
    slot.received += bytes.size();
    return;
  }
  while (!bytes.empty()) {
    const size_t taken = link_.Post(Completion::Chunk, {double(header_.slot), double(slot.received)}, bytes);
    slot.received += taken;
    bytes.remove_prefix(taken);
  }
}

void Inbound::EndPacket() {
  switch (header_.kind) {
    case PacketKind::Bulk:
      if (header_.end != BulkEnd::More) {
        Slot& slot = slots_[header_.slot];
        link_.Report();
        link_.Post(Completion::Arrived, {double(header_.slot), double(slot.received), double(header_.end)});
        slot = {slot.finished + 1};
      }
      break;
    case PacketKind::Goodbye:
    case PacketKind::Flush:
      if (header_.kind == PacketKind::Goodbye) link_.Post(Completion::Goodbye);
      link_.Acknowledge();
      break;
    case PacketKind::Offer:
      link_.OnOffer(header_.length, header_.slot);
      break;
    case PacketKind::Access:
    case PacketKind::Answer:
      if (!link_.OnRemote(header_, body_)) Fail(Ending::Protocol, "it sent a malformed access to memory");
      break;
    case PacketKind::Piece:
      if (!link_.OnPiece(body_)) Fail(Ending::Protocol, "it sent a piece of a collective out of turn");
      break;
    case PacketKind::Fetched:
      Fetched(header_.length);
      break;
    case PacketKind::Mapped:
      link_.Post(Completion::Mapped, {double(header_.length), double(header_.slot)});
      break;
    case PacketKind::Ack:
      link_.Post(Completion::Acked, {double(header_.length)});
      break;
    case PacketKind::Blocked:
      link_.Post(Completion::Blocked, {double(header_.length > 0)});
      break;
    case PacketKind::Probe:
      phase_ = Phase::Probed;
      link_.Post(Completion::Probed);
      break;
    case PacketKind::Beat:
      if (!link_.OnBeat(body_)) Fail(Ending::Protocol, "it sent a malformed beat");
      break;
    case PacketKind::Hangup:
      link_.OnHangup();
      break;
    case PacketKind::Data:
      break;
  }
  body_.clear();
}

iovec Inbound::Destination() {
  if (broken_ || body_left_ == 0 || header_.kind != PacketKind::Bulk) return {};
  const Slot& slot = slots_[header_.slot];
  // A target that was named in mid-packet has not been checked against this packet's length.
  if (!slot.target || slot.received + body_left_ > slot.size) return {};
  return {slot.target + slot.received, body_left_};
}

void Inbound::ReceivedInPlace(size_t bytes) {
  if (broken_) return;
  link_.Heard();
  slots_[header_.slot].received += bytes;
  if ((body_left_ -= bytes) == 0) EndPacket();
}

void Inbound::SetTarget(uint32_t index, uint32_t sequence, uint8_t* start, size_t size) {
  hold_ = Hold::None;
  Slot& slot = slots_[index];
  // Otherwise the whole message has gone by in chunks, and its buffer may be freed at any time.
  if (slot.finished != sequence) return;
  slot.target = start;
  slot.size = size;
}

void Inbound::Release() {
  phase_ = Phase::Open;
  Receive(std::exchange(early_, {}));
}

void Inbound::Fetched(uint32_t count) {
  if (!link_.OnFetched(count)) Fail(Ending::Protocol, "it fetched what was never announced");
}

void Inbound::CountCopy(size_t bytes) { link_.counts().copied += bytes; }

void Inbound::Registered(const std::string& problem) {
  if (problem.empty())
    link_.counts().registrations++;
  else
    link_.Post(Completion::Unregistered, {}, problem);
}

void Inbound::Writable() { link_.WantSend(); }

void Inbound::Fail(Ending ending, std::string detail) {
  broken_ |= ending == Ending::Protocol;
  if (broken_ || (carries_ & kControl)) return link_.Fail(ending, std::move(detail));
  link_.OnUcxFailed(std::move(detail));
}

}  // namespace ringlane
