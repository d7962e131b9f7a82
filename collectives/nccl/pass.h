#pragma once

#include <cstddef>
#include <cstdint>

#include "collectives/elements.h"

// nvcc compiles this file too, as C++17.
namespace roundel::collectives::nccl {

/// The argument of one kernel launch, which copies, scales and converts many stretches of GPU memory.
struct Pass {
  /// A kernel's arguments may have 4 KiB.
  static constexpr uint32_t kMostSegments = 120;
  static constexpr size_t kAccessBytes = 16;

  struct Segment {
    const std::byte* from;  ///< Null gives the identity of `op`. May be `to`, if the types are equal.
    std::byte* to;
    uint64_t count;
    /// A thread takes a chunk at a time: kAccessBytes of the narrower type. They are numbered through all
    /// segments, and this is the number after the segment's last.
    uint64_t end_chunk;
  };

  /// Equal, except that a 16-bit integer type always goes with its 32-bit kin. Never bool.
  DataType from = DataType::kUint8;
  DataType to = DataType::kUint8;
  Operator op = Operator::kSum;
  uint32_t divisor = 1;  ///< Values are scaled as Reduction describes, in the narrower type.
  double factor = 1;
  uint32_t size = 0;
  /// If not 0, the pass combines so many stretches of bytes, `stride` apart, with a bitwise `op`.
  uint32_t sources = 0;
  uint64_t stride = 0;
  Segment segments[kMostSegments];

  [[nodiscard]] bool is_plain() const { return from == to && divisor == 1 && factor == 1; }
  [[nodiscard]] bool is_full() const { return size == kMostSegments; }
  [[nodiscard]] uint64_t chunks() const { return size == 0 ? 0 : segments[size - 1].end_chunk; }

  void add(const std::byte* source, std::byte* target, uint64_t count) {
    if (count == 0) return;
    const size_t per_chunk = kAccessBytes / (size_of(from) < size_of(to) ? size_of(from) : size_of(to));
    segments[size] = {source, target, count, chunks() + (count + per_chunk - 1) / per_chunk};
    ++size;
  }
};
static_assert(sizeof(Pass) <= 4096);

}  // namespace roundel::collectives::nccl
