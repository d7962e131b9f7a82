#pragma once

#include <cstdint>

namespace roundel::runtime {

/// The number at `position` in a shuffle of 0 to count - 1. It needs no memory, and depends on its arguments
/// alone: checkpoints hold positions, so it must never change.
[[nodiscard]] uint64_t shuffled(uint64_t position, uint64_t count, uint64_t seed, uint64_t epoch);

}  // namespace roundel::runtime
