#include "collectives/kernels/reduce.h"

#include <algorithm>
#include <array>
#include <catch2/catch.hpp>
#include <cmath>
#include <cstring>

#include "tests/support/reference.h"

namespace roundel::tests {
namespace {

using collectives::Operator;
using collectives::Reduction;
using collectives::Stores;

/// The first element that differs, or -1. All NaNs count as equal.
int64_t first_difference(DataType type, const Bytes& got, const Bytes& wanted) {
  const size_t size = size_of(type);
  for (size_t i = 0; i < wanted.size() / size; ++i) {
    if (std::memcmp(&got[i * size], &wanted[i * size], size) == 0) continue;
    if (is_floating(type) && std::isnan(read_real(type, got, i)) && std::isnan(read_real(type, wanted, i)))
      continue;
    return static_cast<int64_t>(i);
  }
  return -1;
}

void check_every_kernel(const Reduction& reduction, const std::vector<Bytes>& inputs) {
  const Bytes wanted = reference_reduce(reduction, inputs);
  std::vector<const std::byte*> sources;
  sources.reserve(inputs.size());
  for (const Bytes& input : inputs) sources.push_back(input.data());
  for (const collectives::Kernel& kernel : collectives::supported_kernels()) {
    Bytes output(wanted.size());
    Bytes copy(wanted.size());
    kernel.reduce(reduction, sources, wanted.size() / size_of(reduction.output), output.data(), copy.data(),
                  {});
    INFO(kernel.name << ", type " << static_cast<int>(reduction.input) << ", op "
                     << static_cast<int>(reduction.op));
    REQUIRE(first_difference(reduction.output, output, wanted) == -1);
    REQUIRE((copy == output));
  }
}

std::vector<Bytes> arbitrary_inputs(DataType type, size_t count, int sources) {
  std::vector<Bytes> inputs;
  inputs.reserve(sources);
  for (int seed = 0; seed < sources; ++seed) {
    inputs.push_back(type == DataType::kBool ? sample_values(type, count, seed)
                                             : random_bytes(count * size_of(type), seed));
  }
  return inputs;
}

TEST_CASE("every kernel gives the reference's bits for every type and operator") {
  const size_t count = GENERATE(0, 1, 63, 64, 4099);
  const int sources = GENERATE(1, 2, 3);
  for (const DataType type : all_types()) {
    for (const Operator op : {Operator::kSum, Operator::kMin, Operator::kMax, Operator::kProduct}) {
      check_every_kernel({type, type, op}, arbitrary_inputs(type, count, sources));
    }
  }
}

TEST_CASE("every kernel scales and divides as the reference does") {
  for (const DataType type : all_types()) {
    if (type == DataType::kBool) continue;
    const std::vector<Bytes> inputs = arbitrary_inputs(type, 1031, 3);
    check_every_kernel({type, type, Operator::kSum, 3}, inputs);
    check_every_kernel({type, type, Operator::kSum, 3, 0.3, 2.5}, inputs);
    check_every_kernel({type, type, Operator::kMax, 1, -1, 1}, inputs);
  }
}

/// What `write` leaves in `bytes` bytes that begin `skew` after a cache line's start. It must touch no
/// others.
template <class Write>
Bytes written_at(size_t skew, size_t bytes, Write write) {
  Bytes room(bytes + 256);
  std::byte* begin = room.data() + 64 + -reinterpret_cast<uintptr_t>(room.data()) % 64 + skew;
  write(begin);
  Bytes written(begin, begin + bytes);
  std::fill_n(begin, bytes, std::byte{0});
  CHECK((room == Bytes(room.size())));
  return written;
}

TEST_CASE("every kernel replaces, copies and adds at any alignment, with either kind of stores") {
  const size_t bytes = GENERATE(4, 64, 132, 9000);
  const size_t skew = GENERATE(0, 4, 48);
  const Stores stores = GENERATE(Stores::kCached, Stores::kStreaming);
  const Reduction average{DataType::kFloat32, DataType::kFloat32, Operator::kSum, 2};
  const Bytes own = inexact_values(DataType::kFloat32, bytes / 4, 1);
  const Bytes other = inexact_values(DataType::kFloat32, bytes / 4, 2);
  const Bytes wanted = reference_reduce(average, {own, other});
  for (const collectives::Kernel& kernel : collectives::supported_kernels()) {
    INFO(kernel.name);
    Bytes buffer = other;
    const auto add = [&](std::byte* to) {
      const std::array<const std::byte*, 2> sources{own.data(), buffer.data()};
      kernel.reduce(average, sources, bytes / 4, to, buffer.data(), {stores, true});
    };
    CHECK((written_at(skew, bytes, add) == wanted));
    const auto replace = [&](std::byte* to) { kernel.replace(to, buffer.data(), own.data(), bytes, stores); };
    CHECK((written_at(skew + 1, bytes, replace) == wanted));
    CHECK((written_at(skew + 1, bytes, [&](std::byte* to) { kernel.stream(to, buffer.data(), bytes); }) ==
           own));
  }
}

TEST_CASE("half types widen exactly and narrow to the nearest even value") {
  const DataType half = GENERATE(DataType::kFloat16, DataType::kBfloat16);
  Bytes every_value(size_t{2} << 16);
  for (size_t i = 0; i < every_value.size(); ++i)
    every_value[i] = static_cast<std::byte>(i % 2 == 0 ? i / 2 : i >> 9);
  check_every_kernel({half, DataType::kFloat32}, {every_value});

  Bytes halfway(size_t{4} << 16);
  for (size_t i = 0; i + 1 < 1 << 16; ++i) {
    write_real(DataType::kFloat32, halfway, i,
               (read_real(half, every_value, i) + read_real(half, every_value, i + 1)) / 2);
  }
  check_every_kernel({DataType::kFloat32, half}, {halfway});
  check_every_kernel({DataType::kFloat32, half}, {random_bytes(size_t{4} << 16, 1)});
}

TEST_CASE("half types accumulate in float32") {
  // In float16, 2048 + 1 is 2048.
  std::vector<Bytes> inputs(3, Bytes(2));
  write_real(DataType::kFloat16, inputs[0], 0, 2048);
  write_real(DataType::kFloat16, inputs[1], 0, 1);
  write_real(DataType::kFloat16, inputs[2], 0, 1);
  const std::vector<const std::byte*> sources{inputs[0].data(), inputs[1].data(), inputs[2].data()};
  Bytes sum(2);
  collectives::reduce({DataType::kFloat16, DataType::kFloat16}, sources, 1, sum.data());
  CHECK(read_real(DataType::kFloat16, sum, 0) == 2050);
}

TEST_CASE("an integer average truncates towards zero and is exact beyond 2^53") {
  std::vector<int64_t> values{-7, 7, 49, (int64_t{1} << 60) + 7};
  auto* bytes = reinterpret_cast<std::byte*>(values.data());
  collectives::convert({DataType::kInt64, DataType::kInt64, Operator::kSum, 2}, bytes, values.size(), bytes);
  CHECK(values == std::vector<int64_t>{-3, 3, 24, (int64_t{1} << 59) + 3});
}

}  // namespace
}  // namespace roundel::tests
