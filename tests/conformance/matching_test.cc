#include <optional>

#include "tests/conformance/worker.h"

namespace roundel::tests {
namespace {

using Catch::Contains;
using namespace std::chrono_literals;

TEST_CASE("an operation waits for its last rank, and delays no other") {
  const Context job;
  if (job.size() == 1) return require_usable(job);
  const bool late = job.rank() == job.size() - 1;
  std::optional<Request> request;
  if (!late) request = job.barrier_async({"late"});
  require_usable(job);
  if (!late) {
    REQUIRE_FALSE(request->wait_for(0ms));
    REQUIRE_FALSE(request->wait_for(2ms));
    REQUIRE_THAT(error_of(ROUNDEL_INVALID_ARGUMENT, [&] { job.barrier({"late"}); }),
                 Contains("'late' is already"));
  }
  job.barrier();
  if (late) request = job.barrier_async({"late"});
  // Only the progress thread can finish it, since a wait with a time limit does no work.
  REQUIRE(request->wait_for(60s));
}

TEST_CASE("a rank that differs gives every rank both sides, and the job stays usable") {
  const Context job;
  if (job.size() == 1) return require_usable(job);
  const bool odd = job.rank() == job.size() - 1;
  const Values usual = Values::sample(DataType::kFloat32, {2, 3}, 0);
  const auto reduce = [&](const Values& values, ReduceOptions options) {
    options.name = "step";
    job.allreduce(values.view(), values.view(), options);
  };
  const auto differ_in = [&](const std::string& difference, const std::string& odd_side,
                             const std::function<void()>& odd_call) {
    for (int step = 0; step < 100; ++step) reduce(usual, {});
    const std::string message = error_of(
        ROUNDEL_MISMATCH, odd ? odd_call : [&] { reduce(usual, {}); });
    REQUIRE_THAT(message, Contains("the " + difference + " of operation 'step'"));
    REQUIRE_THAT(message, Contains(": allreduce (average) of float32 [2, 3]\n"));
    REQUIRE_THAT(message, Contains("rank " + std::to_string(job.size() - 1) + ": " + odd_side));
  };

  differ_in("type", "allreduce (average) of int32 [2, 3]", [&] {
    reduce(Values::sample(DataType::kInt32, {2, 3}, 0), {});
  });
  differ_in("shape", "allreduce (average) of float32 [3, 2]", [&] {
    reduce(Values::sample(DataType::kFloat32, {3, 2}, 0), {});
  });
  differ_in("shape", "allreduce (average) of float32 [90000]",
            [&] { reduce(Values::sample(DataType::kFloat32, {90'000}, 0), {}); });
  differ_in("reduce op", "allreduce (max)", [&] { reduce(usual, {.op = ROUNDEL_MAX}); });
  differ_in("scale factors", "allreduce (average) of float32 [2, 3], prescale 0.5",
            [&] { reduce(usual, {.prescale = 0.5}); });
  differ_in("kind", "barrier", [&] { job.barrier({"step"}); });
  REQUIRE_THAT(error_of(ROUNDEL_MISMATCH, [&] { job.broadcast(usual.view(), odd ? 1 : 0); }),
               Contains("the root of operation #1") && Contains("from rank 0") && Contains("from rank 1"));
  require_usable(job);
}

}  // namespace
}  // namespace roundel::tests
