// A leader's two links in the ring of a group's hosts, over which its schedules send and receive pieces.
// src/group/router/control.ts describes their format.
//
// This is the one algorithm between hosts that engines run. It needs no fence: a result depends on every
// leader, and each has compared its neighbour's greeting with its own call. A leader that has called
// something without a schedule is told of the greeting, and so finds the mismatch.
#pragma once

#include <deque>
#include <string>
#include <unordered_map>

#include "ring/completions.h"

namespace ringlane {

class Link;
class LeaderRing;
using Links = std::unordered_map<uint32_t, Link>;
// By the key of their group.
using LeaderRings = std::unordered_multimap<uint64_t, LeaderRing*>;

enum class PieceKind : uint64_t { Data, Greeting, Credit };

struct RingPieceHeader {
  uint64_t key;
  PieceKind kind;
};

class LeaderRing {
 public:
  // Gives a Piece packet's body to its ring, and may take it. Returns false if the peer has broken the
  // protocol.
  static bool Deliver(LeaderRings& rings, uint32_t link, std::string& body);

  LeaderRing(Links& links, LeaderRings& rings, Completions& completions, uint32_t board,
             const JoinRingCommand& command);
  LeaderRing(const LeaderRing&) = delete;
  ~LeaderRing();

  // Each of these returns false, or null, if it must wait. If a link has ended, that is for ever.
  bool Send(PieceKind kind, std::string_view bytes);
  // Takes the oldest piece if it is this greeting.
  bool TakeGreeting(std::string_view text);
  // The oldest piece's bytes, until Pop.
  const uint8_t* Front(size_t length);
  void Pop();

 private:
  struct Piece {
    PieceKind kind;
    std::string body;
    std::string_view bytes() const { return std::string_view(body).substr(sizeof(RingPieceHeader)); }
  };

  Link* Find(uint32_t id) const;
  void ReportGreeting();

  Links& links_;
  LeaderRings& rings_;
  Completions& completions_;
  const uint32_t board_, previous_, next_;
  const uint64_t key_;
  std::deque<Piece> pieces_;
  // Pieces that have been sent, and that have been taken, for which no credit has gone back.
  uint32_t sent_ = 0, taken_ = 0;
};

}  // namespace ringlane
