#pragma once

#include <cstdint>
#include <vector>

#include "collectives/reduction.h"

// Slow and obvious versions of what the product does quickly. They share no code with it.
namespace roundel::tests {

using Bytes = std::vector<std::byte>;

/// std::vector compares std::byte one at a time, which is most of a test's work under a sanitizer.
[[nodiscard]] bool operator==(const Bytes& left, const Bytes& right);
using collectives::DataType;

[[nodiscard]] std::vector<DataType> all_types();

/// Small whole numbers that depend on the seed: any order of adding or multiplying a few of them gives the
/// same result, even in float32.
[[nodiscard]] Bytes sample_values(DataType type, size_t count, uint64_t seed);
/// Floating-point numbers of many magnitudes, whose sums show their order, and zeroes of both signs.
[[nodiscard]] Bytes inexact_values(DataType type, size_t count, uint64_t seed);
[[nodiscard]] Bytes random_bytes(size_t count, uint64_t seed);

/// Floating-point elements. write_real() rounds to the nearest value of the type, ties to even.
[[nodiscard]] double read_real(DataType type, const Bytes& values, size_t index);
void write_real(DataType type, Bytes& values, size_t index, double value);

[[nodiscard]] Bytes reference_reduce(const collectives::Reduction& reduction,
                                     const std::vector<Bytes>& inputs);

}  // namespace roundel::tests
