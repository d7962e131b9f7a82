#include "tests/conformance/worker.h"

namespace roundel::tests {
namespace {

using Catch::Contains;

TEST_CASE("ranks with 5, 7, 9 and more batches of sparse and dense gradients") {
  const Context job;
  const auto batches = [](int rank) { return 5 + 2 * rank; };
  for (int epoch = 0; epoch < 2; ++epoch) {
    for (int batch = 0; batch < batches(job.rank()); ++batch) {
      std::vector<int> active = first_ranks(job.size());
      std::erase_if(active, [&](int rank) { return batch >= batches(rank); });
      const Values dense = Values::sample(DataType::kFloat32, {10}, batch + job.rank());
      job.allreduce(dense.view(), dense.view());
      REQUIRE(matches(dense, expected_reduction(dense, batch, active, job.size(), {}), job.size(), {}));
      const std::vector<int> index{job.rank()};
      std::vector<int> indices;
      job.allgather(index, indices);
      REQUIRE(indices == active);
      job.barrier();
    }
    REQUIRE(job.join() == job.size() - 1);
  }
  require_usable(job);
}

TEST_CASE("the last to join is the one that has done the most, whatever the clocks say", "[cpu]") {
  const Context job;
  std::vector<int> token{1};
  if (job.rank() != 0) {
    job.recv(token, 0);
    REQUIRE(job.join() == 0);
    return;
  }
  std::vector<int> sum{1};
  int32_t last = -1;
  Request batch = job.allreduce_async(sum, sum);
  Request joined = job.join_async(&last);
  for (int rank = 1; rank < job.size(); ++rank) job.send(token, rank);
  batch.wait();
  joined.wait();
  REQUIRE(last == 0);
}

TEST_CASE("a joined rank changes no reduction, whatever the operator and scale") {
  const Context job;
  const int joiner = job.size() == 1 ? -1 : 0;
  std::vector<int> active = first_ranks(job.size());
  std::erase(active, joiner);
  for (const roundel_reduce_op op : {ROUNDEL_SUM, ROUNDEL_MIN, ROUNDEL_MAX, ROUNDEL_PRODUCT}) {
    for (const double prescale : {1.0, -2.0}) {
      if (job.rank() == joiner) continue;
      std::vector<Values> tensors;
      for (const DataType type : all_types()) {
        if (type == DataType::kBool && prescale != 1) continue;
        for (const int64_t count : {3, 20}) tensors.push_back(Values::sample(type, {count}, job.rank()));
      }
      if (op == ROUNDEL_MIN && prescale == 1)
        tensors.push_back(Values::sample(DataType::kInt8, {affordable(job, 1'100'000)}, job.rank()));
      const ReduceOptions options{.op = op, .prescale = prescale};
      job.grouped_allreduce(views_of(tensors), views_of(tensors), options);
      for (const Values& tensor : tensors) {
        CAPTURE(op, prescale, tensor.type);
        REQUIRE(
            matches(tensor, expected_reduction(tensor, 0, active, job.size(), options), job.size(), options));
      }
    }
  }
  const int last = job.join();
  REQUIRE(last != joiner);
}

TEST_CASE("Adasum goes on without a joined rank", "[cpu]") {
  const Context job;
  const int joiner = job.size() == 1 ? -1 : 1;
  if (job.rank() != joiner) {
    std::vector<std::vector<double>> inputs(job.size());
    for (int rank = 0; rank < job.size(); ++rank)
      inputs[rank] = rank == joiner ? std::vector{0.0, 0.0} : std::vector{1.0, 1.0 * rank};
    std::vector<double> values = inputs[job.rank()];
    job.allreduce(values, values, {.op = ROUNDEL_ADASUM});
    REQUIRE_THAT(values, Catch::Approx(reference_adasum(inputs)));
  }
  job.join();
}

TEST_CASE("a large allgather goes on without a joined rank") {
  const Context job(with_fusion_threshold(0));
  const int joiner = job.size() == 1 ? -1 : 1;
  if (job.rank() != joiner) {
    const auto part = [&](int rank) {
      return random_bytes(rank == 0 ? affordable(job, 9'000'001) : 1000, rank);
    };
    Bytes wanted;
    for (int rank = 0; rank < job.size(); ++rank) append(wanted, rank == joiner ? Bytes() : part(rank));
    const Bytes input = part(job.rank());
    Bytes output;
    job.allgather({input.data(), ROUNDEL_UINT8, {std::ssize(input)}}, output);
    REQUIRE((output == wanted));
  }
  job.join();
}

TEST_CASE("what needs every rank fails while one has joined") {
  const Context job;
  if (job.rank() != 0) {
    std::vector<float> values(job.size());
    std::vector<float> output(1);
    const auto refused = [](const std::function<void()>& call) {
      REQUIRE_THAT(error_of(ROUNDEL_MISMATCH, call), Contains("needs every rank, but rank 0 called join"));
    };
    refused([&] { job.broadcast(values, 1); });
    refused([&] { job.reducescatter(values, output); });
    refused([&] { job.alltoall(values, output); });
  }
  job.join();
  require_usable(job);
}

TEST_CASE("operations keep their side of an asynchronous join") {
  const Context job;
  std::vector<int> before{job.rank() + 1};
  std::vector<int> after{1};
  if (job.rank() == 0) {
    Request first = job.broadcast_async(before, 0);
    Request join = job.join_async();
    Request last = job.allreduce_async(after, after, {.op = ROUNDEL_SUM});
  } else {
    job.broadcast(before, 0);
    job.join();
    job.allreduce(after, after, {.op = ROUNDEL_SUM});
  }
  CHECK(before[0] == 1);
  CHECK(after[0] == job.size());
}

}  // namespace
}  // namespace roundel::tests
