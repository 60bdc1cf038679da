// The packets that wait to leave on one link, as a stream of bytes.
#pragma once

#include <sys/uio.h>

#include <deque>
#include <string_view>
#include <utility>

#include "memory/block_pool.h"
#include "protocol/packet.h"

namespace ringlane {

class Outbox {
 public:
  explicit Outbox(BlockPool& pool) : pool_(pool) {}

  // Copies frames. They join the newest packet unless it has begun to leave: this is the batching.
  void AddData(const uint8_t* bytes, size_t length);
  // Borrows the bytes until TakeSentBulks has counted them.
  void AddBulk(const uint8_t* bytes, size_t length, uint8_t slot, BulkEnd end);
  void AddMark(PacketKind kind);
  void AddProbe();

  bool empty() const { return packets_.empty(); }
  bool mid_packet() const { return offset_ != 0; }
  size_t copied_bytes() const { return copied_bytes_; }
  // Points at the next bytes, of at most `packets` packets, using two spans for each. Returns the spans used.
  size_t Peek(iovec* spans, size_t packets);
  void Consume(size_t bytes);
  // For a backend that sends no packet headers: the oldest packet, and what is left of its body.
  std::pair<PacketHeader, std::string_view> Front() const;
  void ConsumeBody(size_t bytes) { Consume(bytes + (mid_packet() ? 0 : sizeof(PacketHeader))); }
  // How often AddData and AddBulk have been called.
  uint32_t additions() const { return additions_; }
  uint32_t TakeSentBulks() { return std::exchange(sent_bulks_, 0); }

 private:
  struct Packet {
    PacketHeader header;
    const uint8_t* body = nullptr;  // Borrowed.
    BlockPool::Block block{};       // Or owned, with the header in front so that both go in one send.
    bool ends_bulk = false;
  };

  BlockPool& pool_;
  std::deque<Packet> packets_;
  size_t offset_ = 0;
  bool sealed_ = false;  // A backend may have read the oldest header, so that packet cannot grow.
  size_t copied_bytes_ = 0;
  uint32_t sent_bulks_ = 0;
  uint32_t additions_ = 0;
};

}  // namespace ringlane
