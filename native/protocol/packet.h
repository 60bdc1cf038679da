// What engines say to each other. docs/wire-format.md describes the format.
#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

#include "protocol/layout.h"

namespace ringlane {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the wire format is little-endian");

enum class PacketKind : uint8_t {
  Data = 1,
  Bulk,
  Flush,
  Goodbye,
  Ack,
  Beat,
  Probe,
  Offer,
  Mapped,
  Access,
  Answer,
  Fetched,
  Piece,
  Hangup,
  Blocked
};

struct PacketHeader {
  uint32_t length;  // Of the body. Ack, Offer, Mapped, Fetched and Blocked carry a number in its place.
  PacketKind kind;
  uint8_t slot = 0;  // For Offer and Answer, how many descriptors come with it.
  BulkEnd end = BulkEnd::More;
  uint8_t reserved = 0;
};
static_assert(sizeof(PacketHeader) == 8);

// Milliseconds.
struct BeatBody {
  double sent;    // By the sender's clock.
  double echo;    // The `sent` of the latest beat that the sender has had.
  double offset;  // At least the sender's clock less the receiver's.
};

// A Bulk packet, and its place: in which of its slot's messages, and where in that.
struct BulkPart {
  PacketHeader header;
  uint64_t sequence = 0;
  uint64_t offset = 0;
};

constexpr uint32_t kProbeBytes = 4096;
constexpr uint32_t kMaxAccessBody = remote_limit::ServedBytes + 64;

template <typename Fields>
std::string_view BytesOf(const Fields& fields) {
  return {reinterpret_cast<const char*>(&fields), sizeof fields};
}

// Takes `fields` from the front of `bytes`. Returns false if there are too few.
template <typename Fields>
bool Take(std::string_view& bytes, Fields& fields) {
  if (bytes.size() < sizeof fields) return false;
  memcpy(&fields, bytes.data(), sizeof fields);
  bytes.remove_prefix(sizeof fields);
  return true;
}

}  // namespace ringlane
