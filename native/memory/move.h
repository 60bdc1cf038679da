#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

namespace ringlane {

// Like memmove. From 2 KiB that uses `rep movsb`, which AMD's processors run several times slower if the
// target lies just a few bytes further into its page than the source. Such a copy goes in smaller pieces. So
// does one at the same place in its page, if the target is `cold`: in no cache of this core.
inline void Move(uint8_t* target, const uint8_t* source, size_t length, bool cold = false) {
  constexpr size_t kPageBytes = 4096, kNearBytes = 64, kPieceBytes = 2000;
  const uintptr_t ahead = reinterpret_cast<uintptr_t>(target) - reinterpret_cast<uintptr_t>(source);
  const bool near = (cold || ahead % kPageBytes != 0) && ahead % kPageBytes < kNearBytes;
  // Pieces in this order would overwrite a source that the target overlaps from above.
  const size_t piece = near && ahead >= length ? kPieceBytes : length;
  for (size_t at = 0; at < length; at += piece)
    memmove(target + at, source + at, std::min(piece, length - at));
}

}  // namespace ringlane
