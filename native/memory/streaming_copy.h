#pragma once

#include <algorithm>
#include <cstdint>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace ringlane {

// Like memcpy, but whole cache lines go straight to memory, without being fetched from another core first.
inline void StreamingCopy(uint8_t* target, const uint8_t* source, size_t length) {
#ifdef __SSE2__
  const size_t head = std::min<size_t>(length, -reinterpret_cast<uintptr_t>(target) & 63);
  const size_t end = head + ((length - head) & ~size_t(63));
  std::copy_n(source, head, target);
  std::copy_n(source + end, length - end, target + end);
  for (size_t at = head; at < end; at += sizeof(__m128i)) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(target + at),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(source + at)));
  }
  // Unlike other stores, these could pass the one that publishes them.
  _mm_sfence();
#else
  std::copy_n(source, length, target);
#endif
}

}  // namespace ringlane
