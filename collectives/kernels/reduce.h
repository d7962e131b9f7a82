#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "collectives/reduction.h"

namespace roundel::collectives {

using Sources = std::span<const std::byte* const>;

/// Combines `count` elements of one or more sources, left to right, into `output` and, if given, into `copy`.
///
/// Uses the widest vectors that the processor has, and gives the same bits with any. An output may be one of
/// the sources when both have the same type. Integers wrap; scaled ones are truncated towards zero and
/// clamped. Min and max pass a NaN on, and count -0 as less than +0.
void reduce(const Reduction& reduction, Sources sources, size_t count, std::byte* output,
            std::byte* copy = nullptr);

/// Copies `buffer` to `taken`, and `put` to `buffer`, in one pass. The three do not overlap.
void replace(std::byte* taken, std::byte* buffer, const std::byte* put, size_t bytes);

/// The functions above, for one instruction set.
struct Kernel {
  const char* name;
  decltype(&collectives::reduce) reduce;
  decltype(&collectives::replace) replace;
};

/// Those that this processor can run, best first.
[[nodiscard]] std::vector<Kernel> supported_kernels();

/// reduce() with one source: scales and converts.
inline void convert(const Reduction& reduction, const std::byte* source, size_t count, std::byte* output) {
  reduce(reduction, Sources(&source, 1), count, output);
}

}  // namespace roundel::collectives
