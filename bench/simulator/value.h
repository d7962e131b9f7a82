#pragma once

#include <cstdint>
#include <span>
#include <stdexcept>

#include "collectives/reduction.h"

namespace roundel::simulator {

/// Something that a schedule must not do.
struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// What a run of bytes holds, in place of numbers. Sets of members and orders of addition are hashes, so a
/// value's size does not grow with the job.
struct Value {
  /// The byte at address a is byte a + shift of a tensor of `type`. It counts modulo 2^64.
  size_t shift = 0;
  uint64_t members = 0;  ///< The sum of a hash for each term.
  uint64_t order = 0;    ///< A hash of the tree of additions.
  int terms = 0;         ///< None if the bytes are undefined.
  collectives::DataType type = collectives::DataType::kUint8;
  bool is_prescaled = false;
  bool is_finished = false;  ///< Postscaled and divided.
  bool is_rounded = false;   ///< From the working type to a narrower one.

  [[nodiscard]] static Value input(int member, collectives::DataType type, size_t shift);
  /// The same contents at another address.
  [[nodiscard]] Value moved(size_t from, size_t to) const {
    Value copy = *this;
    copy.shift += from - to;
    return copy;
  }

  bool operator==(const Value&) const = default;
};

/// The result of `step`, which is one step of the reduction `whole`. All values are at address 0. Throws
/// Fault.
[[nodiscard]] Value combine(const collectives::Reduction& whole, const collectives::Reduction& step,
                            std::span<const Value> sources);

/// Throws Fault unless `found` has the terms of `wanted`, scaled alike.
void require_result(const Value& found, const Value& wanted);

}  // namespace roundel::simulator
