// The packets that wait to leave on one link, as a stream of bytes.
#pragma once

#include <sys/uio.h>

#include <deque>
#include <string_view>
#include <utility>

#include "memory/block_pool.h"
#include "protocol/packet.h"

namespace ringlane {

// How the bytes of large messages have travelled, since the application was last told.
struct PathCounts {
  size_t eager = 0, rendezvous = 0, copied = 0, registrations = 0;
};

class Outbox {
 public:
  Outbox(BlockPool& pool, PathCounts& counts) : pool_(pool), counts_(counts) {}
  // Says that the backend copies the bodies of Bulk packets, as all do but the socket.
  void CountCopies() { copies_ = true; }

  // Copies frames. They join the newest packet unless it has begun to leave: this is the batching.
  void AddData(const uint8_t* bytes, size_t length) {
    additions_++;
    copied_bytes_ += length;
    if (!open_ || open_->header.length + length > kBlockBodyBytes) return AddDataPackets(bytes, length);
    memcpy(open_->block.get() + kHeaderBytes + open_->header.length, bytes, length);
    open_->header.length += length;
  }
  // Borrows the bytes until TakeSentBulks has counted them.
  void AddBulk(const uint8_t* bytes, size_t length, uint8_t slot, BulkEnd end);
  // Copies both parts of the body.
  void AddPacket(PacketKind kind, std::string_view first, std::string_view second);
  // Makes a copy of its own of what is left of the borrowed bytes of the newest packet.
  void KeepRest();
  void AddMark(PacketKind kind);
  void AddProbe();

  bool empty() const { return packets_.empty(); }
  size_t packets() const { return packets_.size(); }
  bool mid_packet() const { return offset_ != 0; }
  size_t copied_bytes() const { return copied_bytes_ + packet_bytes_; }
  // The part of that which AddPacket has copied.
  size_t packet_bytes() const { return packet_bytes_; }
  // Points at the next bytes, of at most `packets` packets, using two spans for each. Returns the spans used.
  size_t Peek(iovec* spans, size_t packets);
  // Whether the last of those is a long part of a large message, and not its end.
  bool EndsMidway(size_t packets) const;
  void Consume(size_t bytes);
  // For a backend that sends no packet headers: the oldest packet, and what is left of its body.
  std::pair<PacketHeader, std::string_view> Front() const;
  void ConsumeBody(size_t bytes) { Consume(bytes + (mid_packet() ? 0 : sizeof(PacketHeader))); }
  // Removes the oldest packet, which is Bulk, but goes on borrowing its bytes until TakeBackLent.
  BulkPart LendFront();
  void TakeBackLent();
  // How often AddData and AddBulk have been called.
  uint32_t additions() const { return additions_; }
  uint32_t TakeSentBulks() { return std::exchange(sent_bulks_, 0); }

 private:
  struct Packet {
    PacketHeader header;
    const uint8_t* body = nullptr;  // Borrowed.
    BlockPool::Block block{};       // Or owned, with the header in front so that both go in one send.
    bool ends_bulk = false;
    uint64_t sequence = 0, offset = 0;
  };
  struct Lent {
    size_t length;
    // How many AddBulk calls are done with their memory once this packet is.
    uint32_t bulks;
  };

  static constexpr size_t kHeaderBytes = sizeof(PacketHeader);
  static constexpr size_t kBlockBodyBytes = BlockPool::kBlockBytes - kHeaderBytes;

  void AddDataPackets(const uint8_t* bytes, size_t length);
  void Push(Packet packet);
  // A backend may have read the oldest header, so that packet cannot grow.
  void Seal();

  BlockPool& pool_;
  PathCounts& counts_;
  bool copies_ = false;
  std::deque<Packet> packets_;
  std::deque<Lent> lent_;
  // For each slot, the place of its next packet.
  struct {
    uint64_t sequence, offset;
  } places_[kSlots] = {};
  size_t offset_ = 0;
  // The newest packet, while frames may join it.
  Packet* open_ = nullptr;
  size_t copied_bytes_ = 0;
  size_t packet_bytes_ = 0;
  uint32_t sent_bulks_ = 0;
  uint32_t additions_ = 0;
};

}  // namespace ringlane
