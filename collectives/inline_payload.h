#pragma once

#include <cstddef>
#include <cstdint>

#include "collectives/reduction.h"

namespace roundel::collectives {

/// A small tensor that travels with the digest in Group::exchange(), so that its operation needs no further
/// round trip. Ranks with equal digests must give the same kind, count and reduction.
struct InlinePayload {
  enum class Kind : uint8_t {
    kNone,
    kReduce,  ///< Every rank's input is reduced.
    kSpread,  ///< One rank has an input, and the others' is null.
  };

  Kind kind = Kind::kNone;
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  size_t count = 0;
  Reduction reduction{};  ///< For kSpread, leave it alone and count bytes.

  [[nodiscard]] size_t input_bytes() const { return input == nullptr ? 0 : count * size_of(reduction.input); }
  [[nodiscard]] size_t output_bytes() const { return count * size_of(reduction.output); }
};

}  // namespace roundel::collectives
