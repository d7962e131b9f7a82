#include "tests/conformance/worker.h"

#include <numeric>

namespace roundel::tests {

Values Values::sample(DataType type, std::vector<int64_t> shape, uint64_t seed) {
  const size_t count = std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies<>());
  return {type, std::move(shape), sample_values(type, count, seed)};
}

Bytes expected_reduction(const Values& like, uint64_t seed, int ranks, const ReduceOptions& options) {
  using collectives::Operator;
  collectives::Reduction reduction{like.type, like.type,        Operator::kSum,
                                   1,         options.prescale, options.postscale};
  if (options.op == ROUNDEL_AVERAGE) reduction.divisor = ranks;
  if (options.op == ROUNDEL_MIN) reduction.op = Operator::kMin;
  if (options.op == ROUNDEL_MAX) reduction.op = Operator::kMax;
  if (options.op == ROUNDEL_PRODUCT) reduction.op = Operator::kProduct;
  std::vector<Bytes> inputs(ranks);
  for (int rank = 0; rank < ranks; ++rank)
    inputs[rank] = Values::sample(like.type, like.shape, seed + rank).bytes;
  return reference_reduce(reduction, inputs);
}

std::string error_of(roundel_status status, const std::function<void()>& call) {
  try {
    call();
  } catch (const Error& error) {
    INFO(error.what());
    REQUIRE(error.status() == status);
    return error.what();
  }
  FAIL("the call succeeded");
  return "";
}

void require_usable(const Context& job) {
  int32_t one = 1;
  job.allreduce(Tensor::scalar(one), Tensor::scalar(one), {.op = ROUNDEL_SUM});
  REQUIRE(one == job.size());
}

}  // namespace roundel::tests
