#include "collectives/nccl/plan.h"

#include <catch2/catch.hpp>

namespace roundel::tests {
namespace {

using namespace collectives;
using nccl::Plan;
using nccl::Step;

/// Addresses are only computed with.
std::byte* address(size_t number) { return reinterpret_cast<std::byte*>(number << 32); }

std::vector<Step> plan_allreduce(const Reduction& reduction, const std::vector<size_t>& counts,
                                 uint64_t threshold = 128 << 20) {
  std::vector<Plan::Tensor> tensors;
  tensors.reserve(counts.size());
  for (const size_t count : counts)
    tensors.push_back({address(2 * tensors.size() + 2), address(2 * tensors.size() + 3), count});
  Plan plan({0, static_cast<int>(std::max(reduction.divisor, 2U)), 0}, address(1), threshold);
  plan.allreduce(reduction, tensors, false);
  return plan.finish();
}

TEST_CASE("a single tensor goes to NCCL with no copy, also beyond 2^31 elements") {
  const DataType type = GENERATE(DataType::kFloat32, DataType::kInt8);
  const size_t count = GENERATE(size_t{1}, size_t{3} << 30);
  const std::vector<Step> steps = plan_allreduce({type, type, Operator::kSum}, {count});
  REQUIRE(steps.size() == 1);
  CHECK(steps[0].pack.size + steps[0].unpack.size == 0);
  REQUIRE(steps[0].calls.size() == 1);
  CHECK(steps[0].calls[0].from == address(2));
  CHECK(steps[0].calls[0].to == address(3));
  CHECK(steps[0].calls[0].count == count);
}

TEST_CASE("a batch is one launch, one call and one launch, at aligned places") {
  const std::vector<Step> steps = plan_allreduce(
      {DataType::kInt16, DataType::kInt16, Operator::kSum, 1, 2, 3}, std::vector<size_t>(100, 33));
  REQUIRE(steps.size() == 1);
  CHECK(steps[0].calls.size() == 1);
  CHECK(steps[0].unpack.size == 100);
  REQUIRE(steps[0].pack.size == 100);
  for (const auto& segment : std::span(steps[0].pack.segments, 100))
    CHECK(reinterpret_cast<uintptr_t>(segment.to) % 16 == 0);
}

TEST_CASE("a threshold of 0 fuses nothing") {
  const std::vector<Step> steps = plan_allreduce({DataType::kFloat32, DataType::kFloat32}, {5, 6, 7}, 0);
  REQUIRE(steps.size() == 1);
  CHECK(steps[0].pack.size == 0);
  CHECK(steps[0].calls.size() == 3);
}

TEST_CASE("an average is divided on its way into the output, and summed there") {
  const DataType type = GENERATE(DataType::kFloat16, DataType::kBfloat16, DataType::kFloat32);
  const std::vector<Step> steps = plan_allreduce({type, type, Operator::kSum, 4}, {5});
  CHECK(steps.at(0).pack.divisor == 4);
  CHECK(steps[0].calls.at(0).from == address(3));
  CHECK(steps[0].unpack.size == 0);
}

TEST_CASE("a scattered average is one ncclReduceScatter, and only the own block is divided") {
  Plan plan({0, 2, 0}, address(1), 128 << 20);
  const std::vector<size_t> offsets{0, 8, 16};
  plan.reducescatter({DataType::kFloat32, DataType::kFloat32, Operator::kSum, 2}, address(2), address(3),
                     offsets);
  const std::vector<Step> steps = plan.finish();
  CHECK(steps.at(0).pack.size == 0);
  CHECK(steps[0].calls.at(0).kind == nccl::Call::Kind::kReducescatter);
  CHECK(steps[0].unpack.divisor == 2);
}

}  // namespace
}  // namespace roundel::tests
