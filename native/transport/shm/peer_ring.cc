#include "transport/shm/peer_ring.h"

namespace ringlane {

using namespace peer_ring;

uint32_t PeerWriter::FreeBlock() const {
  for (uint32_t block = 0; block < Blocks; block++) {
    const bool mine = block == BlockOf(position()) || block + 1 == own(LinkWord::Reserved).load();
    // Pairs with the reader's store: it has finished with the block's bytes.
    if (!mine && shared(PeerWord::Busy, block).load() == 0) return block;
  }
  return Blocks;
}

uint32_t PeerWriter::Room(uint32_t least) {
  const uint32_t from = position(), room = BlockBytes - OffsetOf(from);
  if (room >= least) return room;
  const uint32_t block = FreeBlock();
  if (block == Blocks) return 0;
  // Publish orders these before the reader's look at them.
  shared(PeerWord::Busy, block).store(1, std::memory_order_relaxed);
  shared(PeerWord::End, BlockOf(from)).store(OffsetOf(from), std::memory_order_relaxed);
  shared(PeerWord::Next, BlockOf(from)).store(block, std::memory_order_relaxed);
  own(LinkWord::Position).store(block << BlockShift, std::memory_order_relaxed);
  return BlockBytes;
}

uint8_t* PeerWriter::Claim(uint32_t bytes) {
  const uint32_t from = position();
  own(LinkWord::Position).store(from + bytes, std::memory_order_relaxed);
  unpublished_ = true;
  return At(from);
}

bool PeerWriter::Publish() {
  // Pairs with the reader's load of the tail, and with its announcement in the same word.
  return std::exchange(unpublished_, false) && (shared(PeerWord::Tail).exchange(position()) & Sleeping);
}

PeerReader::Outcome PeerReader::Take(const Visit& visit) {
  // From here to the store below, every claim that the application tries fails.
  const uint32_t before = own(LinkWord::Cursor).fetch_or(Taking);
  // Pairs with the writer's exchange: the bytes below the tail are whole.
  const uint32_t tail = shared(PeerWord::Tail).load() & ~Sleeping;
  uint32_t at = before & PositionMask, held = before & Held;
  bool corrupt = false;
  for (uint32_t visited = 1; at != tail; visited++) {
    const uint32_t block = BlockOf(at);
    const bool last = block == BlockOf(tail);
    const uint32_t end = last ? OffsetOf(tail) : shared(PeerWord::End, block).load();
    const uint32_t next = last ? 0 : shared(PeerWord::Next, block).load();
    corrupt = end < OffsetOf(at) || end > BlockBytes || end % 8 != 0 || next >= Blocks || visited > Blocks;
    if (corrupt) break;
    at += visit({reinterpret_cast<const char*>(At(at)), end - OffsetOf(at)});
    if (last || OffsetOf(at) < end) break;
    if (!std::exchange(held, 0)) shared(PeerWord::Busy, block).store(0);
    at = next << BlockShift;
  }
  const bool moved = at != (before & PositionMask);
  cursor_ = moved ? (((before >> EpochShift) + 1) << EpochShift) | at | held : before;
  if (moved) own(LinkWord::Moves)++;
  own(LinkWord::Cursor).store(cursor_);
  return corrupt ? Outcome::Corrupt : moved ? Outcome::Moved : Outcome::Empty;
}

bool PeerReader::AnnounceSleep() {
  uint32_t tail = position();
  return shared(PeerWord::Tail).compare_exchange_strong(tail, tail | Sleeping) ||
         tail == (position() | Sleeping);
}

}  // namespace ringlane
