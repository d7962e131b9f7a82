#include <deque>
#include <numeric>
#include <random>
#include <thread>

#include "tests/conformance/worker.h"

namespace roundel::tests {
namespace {

using Catch::Contains;
using namespace std::chrono_literals;

TEST_CASE("a shuffled mix of operations gives the same results, fused or not") {
  const int64_t threshold = GENERATE(0, 3000, -1);
  const int seed = GENERATE(1, 2);
  CAPTURE(threshold, seed);
  const Context job({sizeof(roundel_init_options), threshold});
  std::vector<int> order(48);
  std::iota(order.begin(), order.end(), 0);
  std::mt19937 random(seed * 1000 + job.rank());
  std::shuffle(order.begin(), order.end(), random);

  std::deque<Values> tensors;
  std::vector<Bytes> wanted;
  std::vector<Request> requests;
  for (const int i : order) {
    const DataType type = i % 2 == 0 ? DataType::kFloat32 : DataType::kInt16;
    const Values& tensor =
        tensors.emplace_back(Values::sample(type, {i % 16 == 0 ? 30'000 : i * 13}, i + job.rank()));
    const std::string name = "tensor." + std::to_string(i);
    if (i % 3 == 0) {
      wanted.push_back(Values::sample(type, tensor.shape, i + i % job.size()).bytes);
      requests.push_back(job.broadcast_async(tensor.view(), i % job.size(), {name}));
    } else {
      const ReduceOptions options{name, i % 5 == 0 ? ROUNDEL_MAX : ROUNDEL_AVERAGE};
      wanted.push_back(expected_reduction(tensor, i, job.size(), options));
      requests.push_back(job.allreduce_async(tensor.view(), tensor.view(), options));
    }
    if (random() % 4 == 0) std::this_thread::yield();
  }
  for (size_t i = 0; i < order.size(); ++i) {
    requests[i].wait();
    REQUIRE((tensors[i].bytes == wanted[i]));
  }
}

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
