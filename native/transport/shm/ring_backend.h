// The engine's part in a link whose frames go through rings that both processes map.
//
// An assisting application writes and reads those rings itself. The engine then writes only what found no
// room, and reads only when the peer asks. Without assist it does it all.
#pragma once

#include <array>
#include <vector>

#include "base/poller.h"
#include "transport/backend.h"
#include "transport/shm/peer_ring.h"

namespace ringlane {

class Link;
class RingBackend;

// The ring backends of one engine.
class RingHub final : public Hub, Pollable {
 public:
  RingHub(Poller& poller, bool assist);

  // A pipe that peers write to when they publish to a reader that sleeps.
  int bell() const { return bell_[0].get(); }
  void ClearBell() const;

  bool Progress(Nanos now) override;
  Armed Arm(Nanos now) override;
  bool polling() const override { return !awake_.empty() || !stalled_.empty(); }
  bool stalled() const override { return !stalled_.empty(); }

 private:
  friend RingBackend;
  void OnReady(uint32_t events) override;

  const bool assist_;
  const std::array<Fd, 2> bell_;
  // Those whose reader is the engine: all of them, and those that have not announced a sleep.
  std::vector<RingBackend*> readers_, awake_;
  // Those that wait for a free block.
  std::vector<RingBackend*> stalled_;
};

struct RingMemory {
  uint8_t* inbound;
  uint8_t* outbound;
  Counter* words;
  int peer_bell;
};

class RingBackend final : public Backend {
 public:
  RingBackend(RingHub& hub, Link& link, Sink& sink, RingMemory memory);
  ~RingBackend() override;

  bool Send(Outbox& outbox) override;
  void Resume() override {}
  void Drain() override { Read(false); }

 private:
  friend RingHub;

  // Returns false if the ring is full.
  bool WriteNext(Outbox& outbox, size_t& total);
  void Publish();
  // Returns whether there is room again.
  bool CheckStall(Nanos now);
  bool Read(bool may_hold);
  size_t Unpack(std::string_view bytes, bool may_hold);
  void Receive(PacketHeader header);

  RingHub& hub_;
  Link& link_;
  Sink& sink_;
  const int peer_bell_;
  PeerWriter writer_;
  PeerReader reader_;
  // What is left of the frame that is being unpacked. For a Bulk frame, this leaves out the padding.
  size_t frame_left_ = 0, bulk_left_ = 0;
  bool awake_ = false;
  Nanos last_read_ = 0;
  bool stalled_ = false;
  bool nudged_ = false;
  Nanos stalled_at_ = 0;
};

}  // namespace ringlane
