// Large messages over RDMA. In place of a Bulk packet the sender announces where its body lies, and the
// receiver reads it from there, straight into the message's target if that is registered.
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
