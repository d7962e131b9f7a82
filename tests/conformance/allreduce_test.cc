#include <numeric>

#include "tests/conformance/worker.h"

namespace roundel::tests {
namespace {

void check_allreduce(const Context& job, DataType type, const std::vector<int64_t>& shape,
                     const ReduceOptions& options) {
  CAPTURE(type, shape, options.op);
  const Values input = Values::sample(type, shape, job.rank());
  const Bytes wanted = expected_reduction(input, 0, job.size(), options);
  const Values output = input.zeroed();
  job.allreduce(input.view(), output.view(), options);
  REQUIRE(matches(output, wanted, job.size(), options));
  job.allreduce_async(input.view(), input.view(), options).wait();
  REQUIRE(matches(input, wanted, job.size(), options));
}

TEST_CASE("allreduce of every type with every operator") {
  const Context job;
  for (const DataType type : all_types()) {
    for (const roundel_reduce_op op :
         {ROUNDEL_AVERAGE, ROUNDEL_SUM, ROUNDEL_MIN, ROUNDEL_MAX, ROUNDEL_PRODUCT}) {
      if (type == DataType::kBool && op == ROUNDEL_AVERAGE) continue;
      check_allreduce(job, type, {3, 67}, {.op = op});
    }
  }
}

TEST_CASE("allreduce of scalars, empty tensors and large ones") {
  const Context job;
  for (const DataType type : {DataType::kUint8, DataType::kBfloat16, DataType::kFloat64}) {
    for (const std::vector<int64_t>& shape :
         std::vector<std::vector<int64_t>>{{}, {0}, {4, 0, 2}, {7, 11, affordable(job, 1301)}}) {
      check_allreduce(job, type, shape, {.name = "same name, any shape", .op = ROUNDEL_SUM});
    }
  }
}

// Its results have a closed form, so it needs no reference, and keeps its size with any number of ranks.
TEST_CASE("large tensors are reduced, scattered and gathered again", "[cpu][wide]") {
  const Context job;
  const int ranks = job.size();
  for (const int total : {60'001, 600'001}) {
    const int count = total / ranks * ranks;
    std::vector<int> input(count);
    std::iota(input.begin(), input.end(), job.rank());
    std::vector<int> wanted(count);
    int* const sums = wanted.data();
    for (int i = 0; i < count; ++i) sums[i] = i * ranks + ranks * (ranks - 1) / 2;
    std::vector<int> output(count);
    job.allreduce(input, output, {.op = ROUNDEL_SUM});
    REQUIRE((output == wanted));
    std::vector<int> block(count / ranks);
    job.reducescatter(input, block, {.op = ROUNDEL_SUM});
    job.allgather_into(block, input);
    REQUIRE((input == wanted));
  }
}

TEST_CASE("allreduce scales before and after") {
  const Context job;
  for (const DataType type : {DataType::kInt32, DataType::kFloat16, DataType::kFloat32}) {
    for (const int64_t count : {int64_t{5}, affordable(job, 40'000)}) {
      check_allreduce(job, type, {count}, {.op = ROUNDEL_AVERAGE, .prescale = 0.5, .postscale = 3});
    }
  }
}

TEST_CASE("a grouped allreduce of mixed types finishes as one") {
  const Context job;
  std::vector<Values> tensors;
  for (const DataType type : {DataType::kFloat32, DataType::kInt8, DataType::kFloat16}) {
    for (const int64_t count : std::vector<int64_t>{0, 3, 50, affordable(job, 70'000)})
      tensors.push_back(Values::sample(type, {count}, job.rank()));
  }
  const ReduceOptions options{.name = "group", .op = ROUNDEL_SUM};
  job.grouped_allreduce_async(views_of(tensors), views_of(tensors), options).wait();
  for (const Values& tensor : tensors)
    REQUIRE((tensor.bytes == expected_reduction(tensor, 0, job.size(), options)));
  job.grouped_allreduce({}, {});
}

TEST_CASE("many small tensors of odd lengths are reduced together, in place or not") {
  const Context job;
  const DataType type = GENERATE(DataType::kInt8, DataType::kBfloat16, DataType::kFloat32);
  std::vector<Values> inputs;
  std::vector<Values> outputs;
  for (int64_t i = 0; i < 120; ++i) {
    inputs.push_back(Values::sample(type, {i * i * 37 % affordable(job, 3001)}, i + job.rank()));
    outputs.push_back(inputs.back().zeroed());
  }
  const ReduceOptions options{.op = ROUNDEL_SUM, .postscale = 2};
  job.grouped_allreduce(views_of(inputs), views_of(outputs), options);
  job.grouped_allreduce(views_of(inputs), views_of(inputs), options);
  for (size_t i = 0; i < inputs.size(); ++i) {
    REQUIRE((outputs[i].bytes == expected_reduction(inputs[i], i, job.size(), options)));
    REQUIRE((inputs[i].bytes == outputs[i].bytes));
  }
}

TEST_CASE("Adasum matches its definition", "[cpu]") {
  const Context job;
  const auto [type, most, tolerance] =
      GENERATE(table<DataType, int64_t, double>({{DataType::kFloat64, 1, 1e-12},
                                                 {DataType::kFloat32, 1000, 1e-6},
                                                 {DataType::kFloat16, 77, 1e-3},
                                                 {DataType::kBfloat16, 77, 1e-2},
                                                 {DataType::kFloat64, 600'001, 1e-9}}));
  const int64_t count = most > 1000 ? affordable(job, most) : most;
  // Rank 1 brings zeroes, and the others' tensors lean the same way, so that no coefficient is near 1.
  std::vector<std::vector<double>> inputs(job.size(), std::vector<double>(count));
  for (int rank = 0; rank < job.size(); ++rank) {
    for (int64_t i = 0; i < count && rank != 1; ++i)
      inputs[rank][i] = static_cast<double>((i * (rank + 3) + rank) % 11 + 1);
  }
  Values values{type, {count}, Bytes(count * size_of(type))};
  for (int64_t i = 0; i < count; ++i) write_real(type, values.bytes, i, inputs[job.rank()][i]);
  job.allreduce(values.view(), values.view(), {.op = ROUNDEL_ADASUM, .prescale = 0.5, .postscale = 6});

  const std::vector<double> wanted = reference_adasum(inputs);
  int64_t right = 0;
  for (int64_t i = 0; i < count; ++i)
    right += std::abs(read_real(type, values.bytes, i) / (3 * wanted[i]) - 1) <= tolerance ? 1 : 0;
  REQUIRE(right == count);
  const Values of_rank_0 = values;
  job.broadcast(of_rank_0.view(), 0);
  REQUIRE((values.bytes == of_rank_0.bytes));
}

}  // namespace
}  // namespace roundel::tests
