// The steps of one collective on one host. src/protocol/board-layout.ts says what each does.
#pragma once

#include <memory>
#include <vector>

#include "collective/kernels.h"

namespace ringlane {

struct Operand {
  double space, offset;
};

struct ScheduleStep {
  double kind, length, value;
  Operand to, left, right;
};
static_assert(sizeof(ScheduleStep) == kStepNumbers * sizeof(double));

struct Schedule {
  struct Buffer {
    uint8_t* data;
    size_t length;
    // Keeps the memory in place, even if the application transfers or drops it.
    std::shared_ptr<void> owner;
  };

  char signature[board_layout::SignatureBytes];
  // The collective's place in its group's sequence.
  uint64_t number = 0;
  std::vector<ScheduleStep> steps;
  std::vector<Buffer> buffers;
  Arithmetic arithmetic{};
  // The step that is due.
  size_t next = 0;
};

}  // namespace ringlane
