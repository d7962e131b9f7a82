#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "collectives/reduction.h"
#include "collectives/slices.h"

namespace roundel::collectives {

/// A small tensor that travels with the digest in Group::exchange(), so that its operation needs no further
/// round trip. Ranks with equal digests must give the same kind and reduction, and but for kGather the same
/// count.
struct InlinePayload {
  enum class Kind : uint8_t {
    kNone,
    kReduce,  ///< Every rank's input is reduced.
    kSpread,  ///< One rank has an input, and the others' is null.
    kGather,  ///< Every rank's input is in Group::gathered() afterwards. There is no output.
  };

  Kind kind = Kind::kNone;
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  size_t count = 0;
  Reduction reduction{};  ///< For kReduce. The others count bytes.
  Slice kept{0, count};   ///< The elements of the result that the output gets.

  [[nodiscard]] std::span<const std::byte> input_bytes() const {
    return {input, input == nullptr ? 0 : count * size_of(reduction.input)};
  }
};

}  // namespace roundel::collectives
