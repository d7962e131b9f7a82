#include <cstring>
#include <optional>

#include "tests/conformance/worker.h"

namespace roundel::tests {
namespace {

using Catch::Contains;

TEST_CASE("allreduce is right whichever ranks use shared buffers", "[cpu]") {
  const Context job;
  const DataType type = GENERATE(DataType::kFloat32, DataType::kFloat16, DataType::kInt8);
  const ReduceOptions options{.op = ROUNDEL_AVERAGE, .postscale = 3};
  // Sizes grow, so that peers must map more; offsets differ between ranks.
  for (const int64_t count : std::vector<int64_t>{3, 9001, 9001 + affordable(job, 291'000)}) {
    const Values values = Values::sample(type, {count}, job.rank());
    const Bytes wanted = expected_reduction(values, 0, job.size(), options);
    const size_t bytes = wanted.size();
    const size_t offset = size_t{8} * job.rank();
    const SharedBuffer<std::byte> output = job.allocate<std::byte>(bytes);
    const SharedBuffer<std::byte> input = job.allocate<std::byte>(offset + bytes);
    Bytes ordinary(bytes);
    const auto check_with = [&](std::byte* from, std::byte* to) {
      std::memset(to, 0, bytes);
      std::memcpy(from, values.bytes.data(), bytes);
      const auto dtype = static_cast<roundel_dtype>(type);
      job.allreduce({from, dtype, {count}}, {to, dtype, {count}}, options);
      REQUIRE(std::memcmp(to, wanted.data(), bytes) == 0);
    };
    check_with(input.data() + offset, input.data() + offset);
    check_with(input.data() + offset, output.data());
    check_with(input.data(), job.rank() == 0 ? ordinary.data() : output.data());
    check_with(job.rank() == 1 ? ordinary.data() : input.data(), output.data());
    check_with(ordinary.data(), ordinary.data());
  }
}

TEST_CASE("broadcast is right whichever ranks use shared buffers", "[cpu]") {
  const Context job;
  const SharedBuffer<int> shared = job.allocate<int>(50'000);
  std::vector<int> ordinary(shared.size());
  for (const int outsider : {-1, 0, job.size() - 1}) {
    const std::span<int> values =
        job.rank() == outsider ? std::span(ordinary) : std::span(shared.data(), shared.size());
    std::fill(values.begin(), values.end(), job.rank() + outsider);
    job.broadcast(values, job.size() - 1);
    REQUIRE(std::count(values.begin(), values.end(), job.size() - 1 + outsider) == std::ssize(values));
  }
}

TEST_CASE("a shared buffer starts as zeroes and outlives its context", "[cpu]") {
  std::optional<Context> job(std::in_place);
  job->allocate<int>(5000)[4999] = 7;
  const SharedBuffer<int> buffer = job->allocate<int>(5000);
  REQUIRE(buffer[4999] == 0);
  std::fill(buffer.begin(), buffer.end(), 1);
  job.reset();
  job.emplace();
  job->allreduce(buffer, buffer, {.op = ROUNDEL_SUM});
  REQUIRE(buffer[4999] == job->size());
}

TEST_CASE("impossible allocations and foreign memory are refused", "[cpu]") {
  const Context job;
  CHECK_THAT(error_of(ROUNDEL_SYSTEM_ERROR, [&] { (void)job.allocate<double>(size_t{1} << 62); }),
             Contains("at most on this host"));
  int foreign = 0;
  CHECK_THAT(error_of(ROUNDEL_INVALID_ARGUMENT, [&] { check(roundel_free(&foreign)); }),
             Contains("not from roundel_alloc"));
  CHECK(job.allocate<int>(0).data() != nullptr);
  require_usable(job);
}

}  // namespace
}  // namespace roundel::tests
