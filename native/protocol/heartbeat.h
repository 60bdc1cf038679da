// What a link learns from beats: how the peer's clock stands to this one, and until when the peer is sure to
// keep the link.
//
// Beats echo each other's times, which gives both. The second is the lease, and only within it does a closed
// socket prove that the peer has died.
#pragma once

#include <algorithm>

#include "base/posix.h"
#include "protocol/packet.h"

namespace ringlane {

// Times are milliseconds, as on the wire.
class Heartbeat {
 public:
  // `offered` is when this end made its offer, and `offset` comes from the peer's.
  void Start(double offered, double offset, double peer_timeout) {
    echoed_ = offered;
    offset_ = offset;
    measured_ = offered;
    peer_timeout_ = peer_timeout;
  }

  BeatBody Make(double now) const { return {now, latest_, Offset(now)}; }

  void OnBeat(const BeatBody& beat, double now) {
    // A beat's journey only adds to its sample, so the least is the best. The peer's least bounds the truth
    // from below, and if this end's is under that, one of the clocks has stood still.
    const double sample = now - beat.sent, best = Offset(now);
    offset_ = best < -beat.offset ? sample : std::min(best, sample);
    measured_ = now;
    latest_ = beat.sent;
    echoed_ = std::max(echoed_, beat.echo);
  }

  // At least this clock's reading less the peer's, so a time of the peer's never seems earlier than it was.
  double Offset(double now) const { return offset_ + kDrift * std::max(0.0, now - measured_); }

  // Whether the peer heard from this end so lately that it cannot have given it up for silence.
  bool Leased(double now) const { return now < echoed_ + (1 - kDrift) * peer_timeout_; }

 private:
  // How far the rates of two hosts' clocks may differ.
  static constexpr double kDrift = 200e-6;

  double offset_ = 0;
  double measured_ = 0;
  double latest_ = 0;
  double echoed_ = 0;
  double peer_timeout_ = 0;
};

}  // namespace ringlane
