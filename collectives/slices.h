#pragma once

#include <algorithm>
#include <span>

#include "collectives/scratch.h"

namespace roundel::collectives {

/// Consecutive elements of a tensor.
struct Slice {
  size_t first = 0;
  size_t count = 0;

  [[nodiscard]] size_t end() const { return first + count; }

  /// At most `length` elements, from `at` elements in. Empty beyond the end.
  [[nodiscard]] Slice piece(size_t at, size_t length) const {
    const size_t skipped = std::min(at, count);
    return {first + skipped, std::min(length, count - skipped)};
  }

  /// The elements that are also in `other`.
  [[nodiscard]] Slice within(Slice other) const {
    const size_t from = std::clamp(other.first, first, end());
    return {from, std::clamp(other.end(), from, end()) - from};
  }

  /// One of `parts` shares, which begin at multiples of `unit`. The last ones may be short or empty.
  [[nodiscard]] Slice share(size_t index, size_t parts, size_t unit) const {
    const size_t each = round_up(divide_up(count, parts), unit);
    return piece(index * each, each);
  }

  /// Its bytes within a tensor.
  template <class Byte>
  [[nodiscard]] std::span<Byte> of(Byte* tensor, size_t element_size) const {
    return count == 0 ? std::span<Byte>() : std::span(tensor + first * element_size, count * element_size);
  }
};

/// The slice from offsets[from] to offsets[to].
[[nodiscard]] inline Slice between(std::span<const size_t> offsets, size_t from, size_t to) {
  return {offsets[from], offsets[to] - offsets[from]};
}

[[nodiscard]] inline size_t longest_gap(std::span<const size_t> offsets) {
  size_t longest = 0;
  for (size_t i = 1; i < offsets.size(); ++i) longest = std::max(longest, offsets[i] - offsets[i - 1]);
  return longest;
}

/// One of several tensors that are reduced as if they were one.
struct Part {
  const std::byte* input;
  std::byte* output;
  Slice slice;  ///< Among the elements of all, which follow one another.
};

/// In an alltoall, what a rank sends to one member and where that member's bytes go.
struct SendRecv {
  std::span<const std::byte> out;
  std::span<std::byte> in;
};

}  // namespace roundel::collectives
