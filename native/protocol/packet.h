// What engines say to each other. docs/wire-format.md describes the format.
#pragma once

#include <cstdint>

#include "engine/layout.h"

namespace ringlane {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the wire format is little-endian");

enum class PacketKind : uint8_t { Data = 1, Bulk, Flush, Goodbye, Ack, Beat, Probe, Nudge, Offer, Mapped };

struct PacketHeader {
  uint32_t length;  // Of the body. Ack and Mapped have none, and carry a count or a segment's id here.
  PacketKind kind;
  uint8_t slot = 0;
  BulkEnd end = BulkEnd::More;
  uint8_t reserved = 0;
};
static_assert(sizeof(PacketHeader) == 8);

// Bounds how long an acknowledgement or a heartbeat waits behind data on a socket.
constexpr uint32_t kMaxPacketBody = 256 * 1024;
constexpr uint32_t kProbeBytes = 4096;
constexpr uint32_t kMaxOfferBody = 4096;

}  // namespace ringlane
