// What the two engines of a link say about remote memory. src/protocol/remote-layout.ts describes the format.
#pragma once

#include "protocol/packet.h"

namespace ringlane {

// Starts the body of an Access packet, which goes to a region's owner.
struct AccessHeader {
  Verb verb;
  uint32_t request;
  uint32_t attachment;  // The attacher's own number for the region.
  uint32_t length;
  uint64_t offset;
};

// Starts the body of an Answer packet. With Outcome::Revoked, `request` is an attachment.
struct AnswerHeader {
  Outcome outcome;
  uint32_t request;
};

// The answer to Attach. With Path::Mapped the region's file and that of its status come along. With
// Path::OneSided, UCX's key follows.
struct RegionTerms {
  uint64_t size;
  uint32_t writable;
  Path path;
};

inline bool IsAtomic(Verb verb) { return verb == Verb::FetchAdd || verb == Verb::CompareSwap; }

// The 16 bytes of an atomic operation. The first eight come back as the old value.
struct Operands {
  uint64_t replacement;
  uint64_t operand;  // What is added, or what is expected.
};

}  // namespace ringlane
