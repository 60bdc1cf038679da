// Parses the packets of one byte stream, and puts the bodies of large messages where the application said.
#pragma once

#include "base/posix.h"
#include "ring/completions.h"
#include "transport/backend.h"

namespace ringlane {

class Link;

constexpr uint32_t Bit(PacketKind kind) { return kind <= PacketKind::Blocked ? 1u << uint8_t(kind) : 0; }

class Inbound final : public Sink {
 public:
  // Sets of packet kinds. The socket of a UCX link carries control packets only, and UCX carries none of
  // them.
  static constexpr uint32_t kMarks = Bit(PacketKind::Flush) | Bit(PacketKind::Goodbye);
  static constexpr uint32_t kRemote = Bit(PacketKind::Access) | Bit(PacketKind::Answer);
  static constexpr uint32_t kData = Bit(PacketKind::Data) | Bit(PacketKind::Bulk) | Bit(PacketKind::Probe) |
                                    Bit(PacketKind::Piece) | kMarks | kRemote;
  static constexpr uint32_t kControl =
      Bit(PacketKind::Ack) | Bit(PacketKind::Beat) | Bit(PacketKind::Hangup) | Bit(PacketKind::Blocked);
  static constexpr uint32_t kSharing =
      Bit(PacketKind::Offer) | Bit(PacketKind::Mapped) | Bit(PacketKind::Answer);

  Inbound(Link& link, uint32_t carries) : link_(link), carries_(carries) {}
  void CarryAlso(uint32_t kinds) { carries_ |= kinds; }

  void Receive(std::string_view bytes) override;
  iovec Destination() override;
  void ReceivedInPlace(size_t bytes) override;
  bool Holding() const override { return hold_ == Hold::Waiting; }
  void Writable() override;
  void Fail(Ending ending, std::string detail) override;
  bool BeginFetched(const BulkPart& part) override;
  uint8_t* TargetOf(const BulkPart& part) override;
  void Fetched(uint32_t count) override;
  void CheckBacklog(size_t bytes) override;
  void CountCopy(size_t bytes) override;
  void Registered(const std::string& problem) override;

  // Names the buffer for a slot's `sequence`th message, or takes it back if `start` is null.
  void SetTarget(uint32_t slot, uint32_t sequence, uint8_t* start, size_t size);
  // The application is busy: stop waiting for it until it next names a buffer.
  void GiveUpHold() { hold_ = Hold::GivenUp; }
  // Parses what came after the probe, before the application was ready.
  void Release();

 private:
  enum class Hold { None, Waiting, GivenUp };
  enum class Phase { Probing, Probed, Open };
  struct Slot {
    uint32_t finished = 0;
    size_t received = 0;
    uint8_t* target = nullptr;
    size_t size = 0;
  };

  void BeginPacket(bool fetched);
  void Body(std::string_view bytes);
  void EndPacket();

  Link& link_;
  uint32_t carries_;
  Phase phase_ = Phase::Probing;
  Hold hold_ = Hold::None;
  bool broken_ = false;
  PacketHeader header_{0, PacketKind::Beat};
  size_t header_filled_ = 0;
  size_t body_left_ = 0;
  Slot slots_[kSlots];
  std::string early_;
  // The body of a packet that is for the engine itself.
  std::string body_;
};

}  // namespace ringlane
