#pragma once

#include <catch2/catch.hpp>
#include <functional>
#include <roundel/roundel.hpp>

#include "tests/support/reference.h"

// Every rank runs the same test cases in the same order, and each case joins the job anew.
namespace roundel::tests {

/// A tensor that owns its memory.
struct Values {
  DataType type;
  std::vector<int64_t> shape;
  Bytes bytes;

  /// See sample_values().
  [[nodiscard]] static Values sample(DataType type, std::vector<int64_t> shape, uint64_t seed);
  [[nodiscard]] Values zeroed() const { return {type, shape, Bytes(bytes.size())}; }

  [[nodiscard]] Values rows(int64_t first, int64_t count) const;

  [[nodiscard]] Tensor view() const { return {bytes.data(), static_cast<roundel_dtype>(type), shape}; }
};

/// A length that is large with up to 6 ranks, and shrinks beyond. Each rank works out all ranks' inputs, so a
/// case costs the machine the square of their number; or its cube, if the inputs grow with it too.
[[nodiscard]] int64_t affordable(const Context& job, int64_t length, int exponent = 2);

/// What allreduce must give when rank r brings Values::sample(..., seed + r).
[[nodiscard]] Bytes expected_reduction(const Values& like, uint64_t seed, int ranks,
                                       const ReduceOptions& options);

/// The same, of just these ranks. An average divides by `members`.
[[nodiscard]] Bytes expected_reduction(const Values& like, uint64_t seed, const std::vector<int>& ranks,
                                       int members, const ReduceOptions& options);

/// NCCL rounds at each hop, where the CPU's kernels round once.
inline bool reduces_with_nccl = false;

/// Whether a reduction gave `wanted`: exactly, or with NCCL within the rounding of so many ranks' hops. A
/// product of many samples is inexact in float32, so it may differ by the order of its factors.
[[nodiscard]] bool matches(const Values& result, const Bytes& wanted, int ranks,
                           const ReduceOptions& options);

/// The rows that a reducescatter gives to the member at this position.
[[nodiscard]] Values block_of(const Values& whole, int position, int members);

/// Adasum by its definition: on whole vectors, pair by pair.
[[nodiscard]] std::vector<double> reference_adasum(std::vector<std::vector<double>> inputs);

[[nodiscard]] std::vector<Tensor> views_of(const std::vector<Values>& tensors);
[[nodiscard]] std::vector<int> first_ranks(int count);
void append(Bytes& to, const Bytes& more);

[[nodiscard]] roundel_init_options with_fusion_threshold(int64_t bytes);

/// The message with which `call` fails. The test fails unless it does, with this status.
[[nodiscard]] std::string error_of(roundel_status status, const std::function<void()>& call);

/// Fails the test unless a collective still works.
void require_usable(const Context& job);

}  // namespace roundel::tests
