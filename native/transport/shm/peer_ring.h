// The engine's ends of the rings between two processes. src/protocol/peer-layout.ts describes the protocol,
// and src/transport/shm has the application's ends, with which these take turns.
#pragma once

#include <functional>
#include <string_view>
#include <utility>

#include "ring/ring.h"

namespace ringlane {

// One ring, and the link's words that this process keeps to itself.
class PeerRing {
 public:
  PeerRing(uint8_t* memory, Counter* link_words) : memory_(memory), link_words_(link_words) {}

 protected:
  static uint32_t BlockOf(uint32_t position) { return position >> peer_ring::BlockShift; }
  static uint32_t OffsetOf(uint32_t position) { return position & peer_ring::OffsetMask; }
  Counter& shared(PeerWord word, uint32_t block = 0) const {
    return reinterpret_cast<Counter*>(memory_)[uint32_t(word) + block];
  }
  Counter& own(LinkWord word) const { return link_words_[uint32_t(word)]; }
  uint8_t* At(uint32_t position) const {
    return memory_ + peer_ring::ControlBytes + BlockOf(position) * peer_ring::BlockBytes + OffsetOf(position);
  }

 private:
  uint8_t* const memory_;
  Counter* const link_words_;
};

class PeerWriter : PeerRing {
 public:
  using PeerRing::PeerRing;

  // How much can be written in one piece. It moves to a free block rather than give less than `least`, and
  // gives 0 if there is none.
  uint32_t Room(uint32_t least);
  // Takes `bytes` of that room.
  uint8_t* Claim(uint32_t bytes);
  // Returns whether the reader was asleep.
  bool Publish();
  // The application may write again, if it has given the engine no more than `commands`.
  void HandBack(uint32_t commands) { own(LinkWord::Written).store(commands); }
  bool HasFreeBlock() const { return FreeBlock() < peer_ring::Blocks; }

 private:
  uint32_t position() const { return own(LinkWord::Position).load(std::memory_order_relaxed); }
  uint32_t FreeBlock() const;

  bool unpublished_ = false;
};

class PeerReader : PeerRing {
 public:
  using PeerRing::PeerRing;
  // Returns how many of the bytes it took. Fewer than all ends the turn.
  using Visit = std::function<size_t(std::string_view bytes)>;
  enum class Outcome { Empty, Moved, Corrupt };

  // Visits what has been published, and the application has not claimed.
  Outcome Take(const Visit& visit);
  uint32_t cursor() const { return cursor_; }
  // These are for an engine that is the only reader.
  bool behind() const { return (shared(PeerWord::Tail).load() & ~peer_ring::Sleeping) != position(); }
  // Whether its announcement has gone. It need not be behind: a mark may have had the ring emptied since.
  bool roused() const { return shared(PeerWord::Tail).load() != (position() | peer_ring::Sleeping); }
  // Returns false if there is something to read first.
  bool AnnounceSleep();

 private:
  uint32_t position() const { return cursor_ & peer_ring::PositionMask; }

  uint32_t cursor_ = 0;
};

}  // namespace ringlane
