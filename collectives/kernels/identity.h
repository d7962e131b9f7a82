#pragma once

#include "collectives/reduction.h"

namespace roundel::collectives {

/// Fills `output` with the value that changes nothing under `op`. `type` is a working type.
void fill_identity(DataType type, Operator op, size_t count, std::byte* output);

}  // namespace roundel::collectives
