#include "tests/conformance/worker.h"

#include <cmath>
#include <map>
#include <numeric>

namespace roundel::tests {

Values Values::sample(DataType type, std::vector<int64_t> shape, uint64_t seed) {
  const size_t count = std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies<>());
  return {type, std::move(shape), sample_values(type, count, seed)};
}

Values Values::rows(int64_t first, int64_t count) const {
  const int64_t row_bytes = shape[0] == 0 ? 0 : std::ssize(bytes) / shape[0];
  Values part{type, shape,
              Bytes(bytes.begin() + first * row_bytes, bytes.begin() + (first + count) * row_bytes)};
  part.shape[0] = count;
  return part;
}

int64_t affordable(const Context& job, int64_t length, int exponent) {
  constexpr int kFewRanks = 6;
  if (job.size() <= kFewRanks) return length;
  const double share = std::pow(static_cast<double>(kFewRanks) / job.size(), exponent);
  // Odd, so that it seldom divides evenly.
  return static_cast<int64_t>(static_cast<double>(length) * share) | 1;
}

std::vector<Tensor> views_of(const std::vector<Values>& tensors) {
  std::vector<Tensor> views;
  views.reserve(tensors.size());
  for (const Values& tensor : tensors) views.push_back(tensor.view());
  return views;
}

std::vector<int> first_ranks(int count) {
  std::vector<int> ranks(count);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

void append(Bytes& to, const Bytes& more) { to.insert(to.end(), more.begin(), more.end()); }

roundel_init_options with_fusion_threshold(int64_t bytes) {
  roundel_init_options options = ROUNDEL_INIT_OPTIONS_INIT;
  options.fusion_threshold_bytes = bytes;
  return options;
}

std::vector<double> reference_adasum(std::vector<std::vector<double>> inputs) {
  while (inputs.size() > 1) {
    std::vector<std::vector<double>> level;
    for (size_t i = 0; i < inputs.size(); i += 2) {
      std::vector<double>& a = level.emplace_back(inputs[i]);
      if (i + 1 == inputs.size()) break;
      const std::vector<double>& b = inputs[i + 1];
      const double ab = std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
      const double aa = std::inner_product(a.begin(), a.end(), a.begin(), 0.0);
      const double bb = std::inner_product(b.begin(), b.end(), b.begin(), 0.0);
      for (size_t k = 0; k < a.size(); ++k) {
        a[k] = (aa == 0 ? 1 : 1 - ab / (2 * aa)) * a[k] + (bb == 0 ? 1 : 1 - ab / (2 * bb)) * b[k];
      }
    }
    inputs = std::move(level);
  }
  return inputs[0];
}

Bytes expected_reduction(const Values& like, uint64_t seed, int ranks, const ReduceOptions& options) {
  return expected_reduction(like, seed, first_ranks(ranks), ranks, options);
}

Bytes expected_reduction(const Values& like, uint64_t seed, const std::vector<int>& ranks, int members,
                         const ReduceOptions& options) {
  using collectives::Operator;
  collectives::Reduction reduction{like.type, like.type,        Operator::kSum,
                                   1,         options.prescale, options.postscale};
  if (options.op == ROUNDEL_AVERAGE) reduction.divisor = members;
  if (options.op == ROUNDEL_MIN) reduction.op = Operator::kMin;
  if (options.op == ROUNDEL_MAX) reduction.op = Operator::kMax;
  if (options.op == ROUNDEL_PRODUCT) reduction.op = Operator::kProduct;
  if (options.op == ROUNDEL_BITWISE_AND) reduction.op = Operator::kBitAnd;
  if (options.op == ROUNDEL_BITWISE_OR) reduction.op = Operator::kBitOr;
  if (options.op == ROUNDEL_BITWISE_XOR) reduction.op = Operator::kBitXor;
  std::vector<Bytes> inputs;
  inputs.reserve(ranks.size());
  for (const int rank : ranks) inputs.push_back(Values::sample(like.type, like.shape, seed + rank).bytes);
  return reference_reduce(reduction, inputs);
}

bool matches(const Values& result, const Bytes& wanted, int ranks, const ReduceOptions& options) {
  if (result.bytes == wanted) return true;
  constexpr int kMostExactFactors = 7;  // 9^7 < 2^24
  const bool is_exact = options.op != ROUNDEL_PRODUCT || ranks <= kMostExactFactors;
  if ((is_exact && !reduces_with_nccl) || !is_floating(result.type) || result.bytes.size() != wanted.size())
    return false;
  const std::map<DataType, int> digits{
      {DataType::kFloat16, 11}, {DataType::kBfloat16, 8}, {DataType::kFloat32, 24}, {DataType::kFloat64, 53}};
  const bool rounds_once = !reduces_with_nccl && size_of(result.type) == 2;
  const double rounding = std::ldexp(rounds_once ? 2 : ranks + 2, -digits.at(result.type));
  // The terms of an average may cancel, while their errors do not. Samples are 9 at most.
  const double terms = options.op == ROUNDEL_AVERAGE ? 9 * std::abs(options.prescale * options.postscale) : 0;
  for (size_t i = 0; i < wanted.size() / size_of(result.type); ++i) {
    const double got = read_real(result.type, result.bytes, i);
    const double right = read_real(result.type, wanted, i);
    if (got != right && !(std::abs(got - right) <= rounding * (std::abs(right) + terms))) return false;
  }
  return true;
}

Values block_of(const Values& whole, int position, int members) {
  int64_t first = 0;
  int64_t count = 0;
  for (int member = 0; member <= position; ++member) {
    first += count;
    count = whole.shape[0] / members + (member < whole.shape[0] % members ? 1 : 0);
  }
  return whole.rows(first, count);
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
