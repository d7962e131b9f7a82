#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "collectives/reduction.h"

namespace roundel::collectives {

using Sources = std::span<const std::byte* const>;

/// Streaming stores bypass the cache, which spares reading the lines that they fill. That pays for an output
/// that would not stay in the cache, and is not also an input.
enum class Stores : uint8_t { kCached, kStreaming };

/// For an operation in which a rank reads and writes so many bytes of its own.
[[nodiscard]] constexpr Stores stores_for(size_t bytes) {
  return bytes >= size_t{32} << 20 ? Stores::kStreaming : Stores::kCached;
}

/// They change only the speed.
struct CacheHints {
  Stores output = Stores::kCached;
  bool prefetches_copy = false;  ///< It is a source too, which another core has just written.
};

/// Combines `count` elements of one or more sources, left to right, into `output` and, if given, into `copy`.
///
/// Uses the widest vectors that the processor has, and gives the same bits with any. An output may be one of
/// the sources when both have the same type. Integers wrap; scaled ones are truncated towards zero and
/// clamped. Min and max pass a NaN on, and count -0 as less than +0.
void reduce(const Reduction& reduction, Sources sources, size_t count, std::byte* output,
            std::byte* copy = nullptr, CacheHints hints = {});

/// Copies `buffer` to `taken`, and `put` to `buffer`, in one pass. The three do not overlap. `stores` is
/// for `taken`.
void replace(std::byte* taken, std::byte* buffer, const std::byte* put, size_t bytes, Stores stores);

/// copy_bytes(), with a choice of stores.
void copy_bytes(std::byte* to, const std::byte* from, size_t bytes, Stores stores);

/// The functions above, for one instruction set.
struct Kernel {
  const char* name;
  decltype(&collectives::reduce) reduce;
  decltype(&collectives::replace) replace;
  void (*stream)(std::byte* to, const std::byte* from, size_t bytes);
};

/// Those that this processor can run, best first.
[[nodiscard]] std::vector<Kernel> supported_kernels();

/// reduce() with one source: scales and converts.
inline void convert(const Reduction& reduction, const std::byte* source, size_t count, std::byte* output) {
  reduce(reduction, Sources(&source, 1), count, output);
}

}  // namespace roundel::collectives
