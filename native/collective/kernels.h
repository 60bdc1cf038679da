// Element-wise arithmetic on the arrays of a reduction.
#pragma once

#include <cstddef>

#include "protocol/layout.h"

namespace ringlane {

struct Arithmetic {
  ElementType type;
  Operator operation;
};

// Sets `out` to `left` combined with `right`. `out` is one of them, or is apart from both.
void Combine(Arithmetic arithmetic, uint8_t* out, const uint8_t* left, const uint8_t* right, size_t bytes);
// For Float32 and Float64.
void Divide(ElementType type, uint8_t* values, double divisor, size_t bytes);

}  // namespace ringlane
