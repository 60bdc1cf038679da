#include "transport/outbox.h"

#include <algorithm>
#include <cstring>

namespace ringlane {
namespace {

// What a packet of its own takes beyond its body.
constexpr size_t kPacketOverhead = 128;

}  // namespace

void Outbox::AddDataPackets(const uint8_t* bytes, size_t length) {
  while (length > 0) {
    if (!open_ || open_->header.length == kBlockBodyBytes)
      Push({{0, PacketKind::Data}, nullptr, pool_.Take()});
    Packet& packet = packets_.back();
    const size_t part = std::min(length, kBlockBodyBytes - packet.header.length);
    memcpy(packet.block.get() + kHeaderBytes + packet.header.length, bytes, part);
    packet.header.length += part;
    bytes += part;
    length -= part;
    open_ = &packet;
  }
}

void Outbox::Push(Packet packet) {
  packets_.push_back(std::move(packet));
  open_ = nullptr;
}

void Outbox::AddBulk(const uint8_t* bytes, size_t length, uint8_t slot, BulkEnd end) {
  additions_++;
  auto& place = places_[slot];
  do {
    const uint32_t part = std::min<size_t>(length, kPacketBytes);
    length -= part;
    const PacketHeader header{part, PacketKind::Bulk, slot, length ? BulkEnd::More : end};
    Push({header, bytes, {}, !length, place.sequence, place.offset});
    bytes += part;
    place.offset += part;
  } while (length > 0);
  if (end != BulkEnd::More) place = {place.sequence + 1, 0};
}

void Outbox::AddPacket(PacketKind kind, std::string_view first, std::string_view second) {
  const uint32_t length = first.size() + second.size();
  BlockPool::Block block(new uint8_t[kHeaderBytes + length]);
  char* body = reinterpret_cast<char*>(block.get()) + kHeaderBytes;
  second.copy(body + first.copy(body, first.size()), second.size());
  Push({{length, kind}, nullptr, std::move(block)});
  packet_bytes_ += length + kPacketOverhead;
}

void Outbox::KeepRest() {
  if (packets_.empty()) return;
  Packet& packet = packets_.back();
  const size_t from = packets_.size() == 1 ? std::max(offset_, kHeaderBytes) - kHeaderBytes : 0;
  packet.block.reset(new uint8_t[kHeaderBytes + packet.header.length]);
  memcpy(packet.block.get() + kHeaderBytes + from, packet.body + from, packet.header.length - from);
  counts_.copied += packet.header.length - from;
}

void Outbox::AddMark(PacketKind kind) { Push({{0, kind}}); }

void Outbox::AddProbe() {
  static const uint8_t zeros[kProbeBytes] = {};
  Push({{kProbeBytes, PacketKind::Probe}, zeros});
}

void Outbox::Seal() {
  if (packets_.size() == 1) open_ = nullptr;
}

size_t Outbox::Peek(iovec* spans, size_t packets) {
  size_t count = 0, skip = offset_;
  const auto add = [&](const void* start, size_t length) {
    const size_t done = std::min(skip, length);
    skip -= done;
    if (done < length)
      spans[count++] = {static_cast<uint8_t*>(const_cast<void*>(start)) + done, length - done};
  };
  for (auto packet = packets_.begin(); packet != packets_.end() && packets-- > 0; ++packet) {
    if (packet->block) {
      memcpy(packet->block.get(), &packet->header, kHeaderBytes);
      add(packet->block.get(), kHeaderBytes + packet->header.length);
    } else {
      add(&packet->header, kHeaderBytes);
      add(packet->body, packet->header.length);
    }
  }
  Seal();
  return count;
}

bool Outbox::EndsMidway(size_t packets) const {
  const PacketHeader& last = packets_[std::min(packets, packets_.size()) - 1].header;
  return last.kind == PacketKind::Bulk && last.end == BulkEnd::More && last.length > 2 * kBlockBodyBytes;
}

std::pair<PacketHeader, std::string_view> Outbox::Front() const {
  const Packet& packet = packets_.front();
  const uint8_t* body = packet.block ? packet.block.get() + kHeaderBytes : packet.body;
  const std::string_view whole(reinterpret_cast<const char*>(body), packet.header.length);
  return {packet.header, whole.substr(mid_packet() ? offset_ - kHeaderBytes : 0)};
}

BulkPart Outbox::LendFront() {
  const Packet packet = std::move(packets_.front());
  packets_.pop_front();
  lent_.push_back({packet.header.length, packet.ends_bulk});
  return {packet.header, packet.sequence, packet.offset};
}

void Outbox::TakeBackLent() {
  counts_.rendezvous += lent_.front().length;
  sent_bulks_ += lent_.front().bulks;
  lent_.pop_front();
}

void Outbox::Consume(size_t bytes) {
  offset_ += bytes;
  while (!packets_.empty() && offset_ >= kHeaderBytes + packets_.front().header.length) {
    Packet& packet = packets_.front();
    offset_ -= kHeaderBytes + packet.header.length;
    const size_t length = packet.header.length;
    if (packet.header.kind == PacketKind::Bulk) {
      (lent_.empty() ? sent_bulks_ : lent_.back().bulks) += packet.ends_bulk;
      counts_.eager += length;
      if (copies_) counts_.copied += length;
    } else if (packet.header.kind == PacketKind::Data) {
      copied_bytes_ -= length;
      pool_.Give(std::move(packet.block));
    } else if (packet.block) {
      packet_bytes_ -= length + kPacketOverhead;
    }
    Seal();
    packets_.pop_front();
  }
  if (offset_ != 0) Seal();
}

}  // namespace ringlane
