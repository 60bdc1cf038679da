// Large messages over RDMA, and what an RDMA link adds to docs/wire-format.md.
//
// In place of a Bulk packet the sender announces where its body lies, and the receiver reads it from there,
// straight into the message's target if that is registered. Up to eight reads of 256 KiB are under way at
// once, and what follows on the link waits its turn. Because the receiver reads, no peer ever holds a pointer
// to a receive's buffer.
//
// UCX's own rendezvous is not used, because it cannot give a target back in mid-transfer, which an aborted
// receive needs. A link that ends closes its endpoint by force. That stops the device at this end, in both
// directions, before the application has its memory back. Only `rc` gives that guarantee: `dc` and `srd` can
// read remote memory but could not stop the peer, and `ud` cannot read it at all.
//
// The handshake. Unless a link joins an engine to itself, the step that wires up UCX changes in three ways.
// src/net/ucx/shared-worker.ts has the reasons.
//
//   1. First each end sends `{ history }`: `none`, `paired` or `unfinished`, for the latest wire-up between
//      the two engines. The end whose offer's `engine` sorts first speaks first, once no other link between
//      them is wiring up.
//   2. Unless both said `paired`, the step runs once on workers that are then thrown away.
//   3. It runs on the shared workers, and the dialler makes its endpoint only once the listener's probe has
//      come. After an `unfinished`, the dialler's worker is a new one.
//
// The active messages. Each starts with two u32, the link's id at the receiver and a sequence number, and id
// 0 carries the stream of packets. If both ends said `oneSided`, there are two more:
//
//   1  Announcement  Takes the place of a Bulk packet in the sequence. It has that packet's header; three
//                    u64 (how many messages its slot has ended, its offset in its message, and its offset
//                    in the sender's memory); and the key of that memory.
//   2  Fetched       Empty, and outside the sequence. In place of a sequence number, it counts the announced
//                    packets that have been read.
//
// The socket has a Fetched packet too, of kind 12. It has no body, and its `length` is the same count. It
// goes before an Ack that covers any announced packet, because that Ack can overtake what UCX carries.
//
// A key here is the memory's address as a u64, and then UCX's packed key. Numbers are little-endian.
#pragma once

#include <deque>

#include "ucx/rma.h"

namespace ringlane {

// The key of the sender's memory follows it.
struct Announcement {
  BulkPart part;
  // Where the body starts in that memory.
  uint64_t offset;
};

// The sender's side. A packet's memory stays borrowed until the receiver has read it.
//
// Memory that is not registered is copied once, into registered blocks, while earlier blocks are on their
// way. A last piece of under 16 KiB goes eagerly, and so is always copied. A message waits a five-hundredth
// of `peerTimeout`, 20 ms by default, for a receiver whose JavaScript is busy to name its target. After that
// it arrives through blocks.
class Announcer {
 public:
  enum class Result { Announced, Eager, Full };

  Announcer(Rma& rma, Sink& sink) : rma_(rma), sink_(sink) {}

  // If the outbox's next packet goes by rendezvous, takes it, and writes its announcement.
  Result Announce(Outbox& outbox, std::string& announcement);
  // Takes how many packets the receiver has read in all. Returns false if that cannot be.
  bool OnRead(uint32_t count, Outbox& outbox);

 private:
  static constexpr size_t kMostBlocks = 16;

  Rma& rma_;
  Sink& sink_;
  // For each packet that has not been read: null, or the block with a copy of memory that is not registered.
  std::deque<std::shared_ptr<Allocation>> unread_;
  size_t blocks_ = 0;
  uint32_t read_ = 0;
};

// The receiver's side. It keeps several reads under way, and gives the sink everything in its order.
class Fetcher {
 public:
  // `on_read` must lead to a call of Advance.
  Fetcher(Rma& rma, Sink& sink, std::function<void()> on_read)
      : rma_(rma), sink_(sink), on_read_(std::move(on_read)) {}

  // These two may be called from a callback of UCX's.
  void OnBytes(std::string_view bytes);
  void OnAnnouncement(std::string_view bytes);
  // Delivers what has been read, and starts more reads. Throws if a key is of no use.
  void Advance();
  // Calls `then` once the reads that are under way now have been delivered.
  void AfterReads(std::function<void()> then);
  // How many announced packets have been delivered, modulo 2^32.
  uint32_t delivered() const { return delivered_; }

 private:
  static constexpr size_t kMostReads = 8;
  // What a queued item costs beyond its bytes.
  static constexpr size_t kOverhead = 256;

  enum class State { Bytes, Announced, Reading, Read };
  struct Item {
    State state;
    // Those of the stream, or an announcement's key.
    std::string bytes;
    Announcement announcement{};
    // Whether the sink has had its header.
    bool begun = false;
    // Where it is read to, unless that is its target.
    std::shared_ptr<Allocation> block{};
    std::function<void()> then{};
  };

  void Enqueue(Item item);
  // Both return false if they must wait.
  bool DeliverFirst();
  bool StartNext();

  Rma& rma_;
  Sink& sink_;
  const std::function<void()> on_read_;
  std::deque<Item> queue_;
  size_t queued_bytes_ = 0;
  // How many items at the front need no read to be started, and how many of those have one.
  size_t started_ = 0, reads_ = 0;
  uint32_t delivered_ = 0;
};

}  // namespace ringlane
