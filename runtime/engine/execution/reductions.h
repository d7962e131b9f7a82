#pragma once

#include "collectives/slices.h"
#include "runtime/engine/execution/batch.h"

namespace roundel::runtime {

[[nodiscard]] collectives::Reduction reduction_of(const Terms& terms, DataType element, int members);

/// The rows that a member gets in a reducescatter.
[[nodiscard]] collectives::Slice scattered_rows(size_t rows, size_t members, size_t member);

void run_allreduces(Workspace& space, Items items);
void run_reducescatters(Workspace& space, Items items);
void run_reduces(Workspace& space, Items items);

}  // namespace roundel::runtime
