// The GPU kernel's body on the CPU, where the sanitizers see every access.
#include <catch2/catch.hpp>
#include <cmath>
#include <cstring>
#include <deque>

#include "collectives/kernels/identity.h"
#include "collectives/nccl/cuda/pass_body.h"
#include "tests/support/reference.h"

namespace roundel::tests {
namespace {

using collectives::Operator;
using collectives::nccl::Pass;

DataType widened(DataType type) {
  return type == DataType::kInt16 ? DataType::kInt32 : (type == DataType::kUint16 ? DataType::kUint32 : type);
}

void run(const Pass& pass, uint64_t threads) {
  for (uint64_t thread = 0; thread < threads; ++thread) run_pass(pass, thread, threads);
}

bool same_values(DataType type, const Bytes& a, const Bytes& b) {
  const size_t size = size_of(type);
  for (size_t i = 0; i < a.size() / size; ++i) {
    const bool both_nan =
        is_floating(type) && std::isnan(read_real(type, a, i)) && std::isnan(read_real(type, b, i));
    if (!both_nan && std::memcmp(&a[i * size], &b[i * size], size) != 0) return false;
  }
  return a.size() == b.size();
}

TEST_CASE("packing and unpacking scale as the CPU does, at any length, alignment and number of threads") {
  const DataType type =
      GENERATE(filter([](DataType each) { return each != DataType::kBool; }, from_range(all_types())));
  const auto [prescale, postscale, divisor] =
      GENERATE(table<double, double, uint32_t>({{1, 1, 1}, {1, 1, 3}, {-2.5, 1, 1}, {1, 0.3, 7}}));
  const uint64_t threads = GENERATE(1, 7, 5000);
  CAPTURE(type, prescale, postscale, divisor, threads);
  const size_t size = size_of(type);
  Pass pack{type, widened(type), Operator::kSum, 1, prescale};
  Pass unpack{widened(type), type, Operator::kSum, divisor, postscale};

  // Each has its own allocation, which ends with its last element.
  std::deque<Bytes> inputs;
  std::deque<Bytes> staged;
  std::deque<Bytes> outputs;
  const auto skipped = [&](size_t i) { return i % 3 == 0 ? i % 5 * size : 0; };
  for (size_t i = 0; !pack.is_full(); ++i) {
    const size_t count = i * i % 71;
    const std::byte* input =
        inputs.emplace_back(random_bytes(skipped(i) + count * size, i)).data() + skipped(i);
    std::byte* middle = staged.emplace_back(count * size_of(pack.to)).data();
    pack.add(input, middle, count);
    unpack.add(middle, outputs.emplace_back(inputs.back()).data() + skipped(i), count);
  }
  run(pack, threads);
  run(unpack, threads);

  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto split = static_cast<ptrdiff_t>(skipped(i));
    const Bytes scaled = reference_reduce({type, type, Operator::kSum, 1, prescale, 1},
                                          {Bytes(inputs[i].begin() + split, inputs[i].end())});
    const Bytes wanted = reference_reduce({type, type, Operator::kSum, divisor, 1, postscale}, {scaled});
    REQUIRE(same_values(type, Bytes(outputs[i].begin() + split, outputs[i].end()), wanted));
    REQUIRE(std::equal(inputs[i].begin(), inputs[i].begin() + split, outputs[i].begin()));
  }
}

TEST_CASE("a segment with no source gets the operator's identity, unscaled") {
  const DataType type = GENERATE(DataType::kInt8, DataType::kInt16, DataType::kUint64, DataType::kFloat16,
                                 DataType::kBfloat16, DataType::kFloat64);
  const Operator op = GENERATE(Operator::kSum, Operator::kMin, Operator::kMax, Operator::kProduct);
  constexpr size_t kCount = 37;
  Pass pass{type, widened(type), op, 3, -2};
  Bytes filled(kCount * size_of(pass.to), std::byte{9});
  pass.add(nullptr, filled.data(), kCount);
  run(pass, 2);

  const DataType working = working_type(pass.to);
  Bytes identity(kCount * size_of(working));
  collectives::fill_identity(working, op, kCount, identity.data());
  REQUIRE((filled == reference_reduce({working, pass.to}, {identity})));
}

}  // namespace
}  // namespace roundel::tests
