// The compiler vectorises these loops once for each instruction set, and the loader picks the widest that the
// CPU has. Each element takes one operation, whatever the width, so the bits do not depend on that choice.
#include "collective/kernels.h"

#include <algorithm>
#include <cstring>
#include <type_traits>

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__SANITIZE_THREAD__)
#define RINGLANE_VECTORISED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define RINGLANE_VECTORISED
#endif

namespace ringlane {
namespace {

template <typename To, typename From>
To BitCast(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// An element type says how its elements are stored, loaded for arithmetic, and stored again.
// Integers wrap, as they do when JavaScript stores them. Only unsigned arithmetic is allowed to.
template <typename T>
struct Plain {
  using Stored = T;
  using Wide = std::conditional_t<std::is_floating_point_v<T>, T,
                                  std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>>;
  static T Load(T value) { return value; }
  static T Store(Wide value) { return T(value); }
};

struct Clamped : Plain<uint8_t> {
  static uint8_t Store(Wide value) { return std::min<Wide>(value, 255); }
};

// A float has over twice the digits of a half, so rounding to the one and then to the other is rounding once.
struct Half {
  using Stored = uint16_t;
  using Wide = float;
  static constexpr uint32_t kInfinity = 0x7f800000, kRebias = (127 - 15) << 23, kDropped = 13;

  static float Load(uint16_t half) {
    const uint32_t magnitude = uint32_t(half & 0x7fff) << kDropped;
    const uint32_t finite = BitCast<uint32_t>(BitCast<float>(magnitude) * 0x1p112f);
    return BitCast<float>(finite | ((half & 0x7c00) == 0x7c00 ? kInfinity : 0) |
                          uint32_t(half & 0x8000) << 16);
  }

  static uint16_t Store(float value) {
    const uint32_t bits = BitCast<uint32_t>(value), magnitude = bits & 0x7fffffff;
    // To the nearest, and from halfway to the even.
    const uint32_t normal = (magnitude - kRebias + 0xfff + (magnitude >> kDropped & 1)) >> kDropped;
    // The last digit of 0.5 is worth the smallest half, so the addition does the rounding.
    const uint32_t subnormal = BitCast<uint32_t>(BitCast<float>(magnitude) + 0.5f) - BitCast<uint32_t>(0.5f);
    const uint32_t small = -uint32_t(magnitude < BitCast<uint32_t>(0x1p-14f));
    const uint32_t rounded = (subnormal & small) | (std::min<uint32_t>(normal, 0x7c00) & ~small);
    return (bits >> 16 & 0x8000) | rounded | (magnitude > kInfinity ? 0x200 : 0);
  }
};

#define RINGLANE_EACH(expression)                                       \
  _Pragma("GCC ivdep") for (size_t i = 0; i < count; i++) {             \
    const auto a = Element::Load(left[i]), b = Element::Load(right[i]); \
    out[i] = Element::Store(expression);                                \
  }                                                                     \
  return

template <typename Element, typename T = typename Element::Stored, typename Wide = typename Element::Wide>
RINGLANE_VECTORISED void CombineAs(Operator operation, void* to, const void* first, const void* second,
                                   size_t bytes) {
  T* out = static_cast<T*>(to);
  const T *left = static_cast<const T*>(first), *right = static_cast<const T*>(second);
  const size_t count = bytes / sizeof(T);
  if (operation == Operator::Sum) {
    RINGLANE_EACH(Wide(a) + Wide(b));
  }
  if (operation == Operator::Product) {
    RINGLANE_EACH(Wide(a) * Wide(b));
  }
  // NaN wins, as it does in Math.min.
  if (operation == Operator::Minimum) {
    RINGLANE_EACH((a < b) | (a != a) ? a : b);
  }
  RINGLANE_EACH((a > b) | (a != a) ? a : b);
}

RINGLANE_VECTORISED void CombineBits(Operator operation, uint8_t* out, const uint8_t* left,
                                     const uint8_t* right, size_t count) {
  using Element = Plain<uint8_t>;
  if (operation == Operator::And) {
    RINGLANE_EACH(a & b);
  }
  if (operation == Operator::Or) {
    RINGLANE_EACH(a | b);
  }
  RINGLANE_EACH(a ^ b);
}

template <typename T>
RINGLANE_VECTORISED void DivideAs(T* values, T divisor, size_t bytes) {
  for (size_t i = 0; i < bytes / sizeof(T); i++) values[i] /= divisor;
}

// By ElementType.
constexpr void (*kKernels[])(Operator, void*, const void*, const void*, size_t) = {
    CombineAs<Plain<int8_t>>,   CombineAs<Plain<uint8_t>>,
    CombineAs<Clamped>,         CombineAs<Plain<int16_t>>,
    CombineAs<Plain<uint16_t>>, CombineAs<Plain<int32_t>>,
    CombineAs<Plain<uint32_t>>, CombineAs<Plain<int64_t>>,
    CombineAs<Plain<uint64_t>>, CombineAs<Half>,
    CombineAs<Plain<float>>,    CombineAs<Plain<double>>};

}  // namespace

void Combine(Arithmetic arithmetic, uint8_t* out, const uint8_t* left, const uint8_t* right, size_t bytes) {
  const auto [type, operation] = arithmetic;
  if (operation >= Operator::And) return CombineBits(operation, out, left, right, bytes);
  kKernels[uint32_t(type)](operation, out, left, right, bytes);
}

void Divide(ElementType type, uint8_t* values, double divisor, size_t bytes) {
  if (type == ElementType::Float32Array)
    DivideAs(reinterpret_cast<float*>(values), float(divisor), bytes);
  else
    DivideAs(reinterpret_cast<double*>(values), divisor, bytes);
}

}  // namespace ringlane
