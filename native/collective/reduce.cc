// Element-wise reduction of typed arrays, in loops that the compiler vectorises.
#include <stdexcept>
#include <type_traits>

#include "binding/binding.h"

#if defined(__x86_64__) && defined(__GLIBC__)
#define RINGLANE_VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define RINGLANE_VECTORISED
#endif

namespace ringlane {
namespace {

enum class Operation : uint32_t { Sum, Product, Minimum, Maximum };

// Integers wrap, as they do when JavaScript stores them. Only unsigned arithmetic is allowed to.
template <typename T>
using Wrapping = std::conditional_t<std::is_floating_point_v<T>, T,
                                    std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>>;

// `out` is one of the inputs or is apart from both, so no element depends on another.
#define RINGLANE_EACH(expression)                           \
  _Pragma("GCC ivdep") for (size_t i = 0; i < count; i++) { \
    const T a = left[i], b = right[i];                      \
    out[i] = T(expression);                                 \
  }                                                         \
  return

template <typename T>
RINGLANE_VECTORISED void Reduce(Operation operation, T* out, const T* left, const T* right, size_t count) {
  switch (operation) {
    case Operation::Sum:
      RINGLANE_EACH(Wrapping<T>(a) + Wrapping<T>(b));
    case Operation::Product:
      RINGLANE_EACH(Wrapping<T>(a) * Wrapping<T>(b));
    // NaN wins, as it does in Math.min.
    case Operation::Minimum:
      RINGLANE_EACH((a < b) | (a != a) ? a : b);
    case Operation::Maximum:
      RINGLANE_EACH((a > b) | (a != a) ? a : b);
  }
}

template <typename T>
void ReduceAs(const Napi::CallbackInfo& call) {
  Napi::Uint8Array out = call[2].As<Napi::Uint8Array>(), left = call[3].As<Napi::Uint8Array>(),
                   right = call[4].As<Napi::Uint8Array>();
  const size_t bytes = out.ElementLength();
  if (left.ElementLength() != bytes || right.ElementLength() != bytes) {
    throw std::length_error("the arrays of a reduction differ in length");
  }
  Reduce(Operation(Uint32(call[1])), reinterpret_cast<T*>(out.Data()),
         reinterpret_cast<const T*>(left.Data()), reinterpret_cast<const T*>(right.Data()),
         bytes / sizeof(T));
}

// In the order of ELEMENT_TYPES in src/ring/addon.ts.
constexpr void (*kByType[])(const Napi::CallbackInfo&) = {
    ReduceAs<int8_t>,   ReduceAs<uint8_t>, ReduceAs<int16_t>, ReduceAs<uint16_t>, ReduceAs<int32_t>,
    ReduceAs<uint32_t>, ReduceAs<float>,   ReduceAs<double>,  ReduceAs<int64_t>,  ReduceAs<uint64_t>};

}  // namespace

void ExportReduce(Napi::Env env, Napi::Object exports) {
  exports["reduce"] =
      Napi::Function::New(env, [](const Napi::CallbackInfo& call) { kByType[Uint32(call[0])](call); });
}

}  // namespace ringlane
