#include "link/leader_ring.h"

#include "link/link.h"

namespace ringlane {
namespace {

// One credit stands for this many pieces.
constexpr uint32_t kCreditPieces = 8;
static_assert(piece_limit::Burst + kCreditPieces < piece_limit::Window,
              "a ring whose windows are all full would wait for ever");
static_assert(piece_limit::Bytes + sizeof(RingPieceHeader) <= kMaxAccessBody);

}  // namespace

bool LeaderRing::Deliver(LeaderRings& rings, uint32_t link, std::string& body) {
  std::string_view bytes = body;
  RingPieceHeader header;
  if (!Take(bytes, header) || header.kind > PieceKind::Credit) return false;
  const bool credit = header.kind == PieceKind::Credit;
  for (auto [entry, end] = rings.equal_range(header.key); entry != end; ++entry) {
    LeaderRing& ring = *entry->second;
    if (link != (credit ? ring.next_ : ring.previous_)) continue;
    if (credit ? ring.sent_ < kCreditPieces : ring.pieces_.size() >= piece_limit::Window) return false;
    if (credit) {
      ring.sent_ -= kCreditPieces;
    } else {
      ring.pieces_.push_back({header.kind, std::move(body)});
      if (ring.pieces_.size() == 1) ring.ReportGreeting();
    }
    break;
  }
  // If no ring has it, its group has been closed at this end.
  return true;
}

LeaderRing::LeaderRing(Links& links, LeaderRings& rings, Completions& completions, uint32_t board,
                       const JoinRingCommand& command)
    : links_(links),
      rings_(rings),
      completions_(completions),
      board_(board),
      previous_(command.previous),
      next_(command.next),
      key_(command.key) {
  rings_.emplace(key_, this);
}

LeaderRing::~LeaderRing() {
  auto entry = rings_.equal_range(key_).first;
  while (entry->second != this) ++entry;
  rings_.erase(entry);
}

Link* LeaderRing::Find(uint32_t id) const {
  const auto found = links_.find(id);
  return found == links_.end() ? nullptr : &found->second;
}

bool LeaderRing::Send(PieceKind kind, std::string_view bytes) {
  Link* link = Find(next_);
  if (!link || sent_ == piece_limit::Window || link->congested()) return false;
  sent_++;
  link->SendPacket(PacketKind::Piece, BytesOf(RingPieceHeader{key_, kind}), bytes);
  return true;
}

bool LeaderRing::TakeGreeting(std::string_view text) {
  if (pieces_.empty() || pieces_.front().bytes() != text) return false;
  Pop();
  return true;
}

const uint8_t* LeaderRing::Front(size_t length) {
  if (pieces_.empty()) return nullptr;
  const std::string_view bytes = pieces_.front().bytes();
  if (bytes.size() == length) return reinterpret_cast<const uint8_t*>(bytes.data());
  if (Link* link = Find(previous_)) link->Fail(Ending::Protocol, "it sent a piece of the wrong length");
  return nullptr;
}

void LeaderRing::Pop() {
  pieces_.pop_front();
  ReportGreeting();
  if (++taken_ < kCreditPieces) return;
  taken_ = 0;
  if (Link* link = Find(previous_))
    link->SendPacket(PacketKind::Piece, BytesOf(RingPieceHeader{key_, PieceKind::Credit}), {});
}

// This rank may have called a collective that has no schedule, so only the application can tell a mismatch.
void LeaderRing::ReportGreeting() {
  if (pieces_.empty() || pieces_.front().kind != PieceKind::Greeting) return;
  completions_.Post(Completion::Greeted, board_, {}, pieces_.front().bytes());
}

}  // namespace ringlane
