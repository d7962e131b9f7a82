// The operations that deal in rows: allgather, alltoall and reducescatter.
#include <numeric>

#include "tests/conformance/worker.h"

namespace roundel::tests {
namespace {

using Catch::Contains;

/// Uneven, and empty on some ranks.
Values rows_of_rank(DataType type, int rank, int64_t unit, int64_t width) {
  return Values::sample(type, {(rank + 2) % 3 * unit, width}, rank);
}

Bytes rows_of_all(DataType type, int ranks, int64_t unit, int64_t width) {
  Bytes all;
  for (int rank = 0; rank < ranks; ++rank) append(all, rows_of_rank(type, rank, unit, width).bytes);
  return all;
}

Values my_block(const Context& job, const Values& whole) { return block_of(whole, job.rank(), job.size()); }

TEST_CASE("allgather joins uneven rows of every type") {
  const Context job;
  for (const DataType type : all_types()) {
    const int64_t most = type == DataType::kInt16 ? affordable(job, 70'001) : 5;
    for (const auto& [unit, width] : std::vector<std::pair<int64_t, int64_t>>{{0, 3}, {2, 0}, {most, 3}}) {
      Bytes output{std::byte{1}};
      job.allgather(rows_of_rank(type, job.rank(), unit, width).view(), output);
      REQUIRE((output == rows_of_all(type, job.size(), unit, width)));
    }
  }
}

TEST_CASE("a grouped allgather tells its allocator each output's shape") {
  const Context job(with_fusion_threshold(GENERATE(0, -1)));
  struct Outputs {
    std::vector<Values> tensors{4};
  } outputs;
  const auto allocate = [](void* user, size_t index, const roundel_tensor* wanted, size_t bytes) -> void* {
    Values& tensor = static_cast<Outputs*>(user)->tensors.at(index);
    tensor = {
        static_cast<DataType>(wanted->dtype), {wanted->shape, wanted->shape + wanted->ndim}, Bytes(bytes)};
    return tensor.bytes.data();
  };
  const std::vector<std::pair<DataType, int64_t>> parts{
      {DataType::kInt32, 2}, {DataType::kBool, 9}, {DataType::kInt32, 20'000}, {DataType::kInt32, 5}};
  std::vector<Values> inputs;
  inputs.reserve(parts.size());
  for (const auto& [type, unit] : parts) inputs.push_back(rows_of_rank(type, job.rank(), unit, 3));
  job.grouped_allgather_async(views_of(inputs), Output({sizeof(roundel_allocator), allocate, &outputs}))
      .wait();
  for (size_t i = 0; i < parts.size(); ++i) {
    const auto [type, unit] = parts[i];
    const Bytes wanted = rows_of_all(type, job.size(), unit, 3);
    REQUIRE((outputs.tensors[i].bytes == wanted));
    REQUIRE(outputs.tensors[i].shape == std::vector<int64_t>{int64_t(wanted.size() / size_of(type) / 3), 3});
  }
}

TEST_CASE("allgather refuses scalars and rows of different widths on every rank") {
  const Context job;
  Bytes output;
  REQUIRE_THAT(error_of(ROUNDEL_MISMATCH,
                        [&] { job.allgather(Values::sample(DataType::kInt8, {}, 0).view(), output); }),
               Contains("scalar"));
  if (job.size() > 1) {
    const Values input = Values::sample(DataType::kInt8, {2, job.rank() == 0 ? 3 : 4}, 0);
    REQUIRE_THAT(error_of(ROUNDEL_MISMATCH, [&] { job.allgather(input.view(), output); }),
                 Contains("int8 [any, 3]") && Contains("int8 [any, 4]"));
  }
  require_usable(job);
}

TEST_CASE("an allocator without memory aborts the job, and is named") {
  const Context job;
  const auto refuse = [](void*, size_t, const roundel_tensor*, size_t) -> void* { return nullptr; };
  const std::vector<float> input(4);
  const Output output({sizeof(roundel_allocator), refuse, nullptr});
  REQUIRE_THAT(error_of(ROUNDEL_ABORTED, [&] { job.allgather(input, output); }),
               Contains("its allocator had no memory for an output of float32"));
}

TEST_CASE("alltoall with uneven splits", "[wide]") {
  const Context job;
  const auto [type, unit] = GENERATE(table<DataType, int64_t>(
      {{DataType::kFloat64, 0}, {DataType::kBool, 1}, {DataType::kFloat16, 3}, {DataType::kInt32, 20'001}}));
  const auto splits_of = [&job, each = unit > 3 ? affordable(job, unit, 3) : unit](int sender) {
    std::vector<int64_t> splits(job.size());
    for (int receiver = 0; receiver < job.size(); ++receiver)
      splits[receiver] = (2 * sender + receiver + 1) % 4 * each;
    return splits;
  };
  // One row more than the splits need, which goes nowhere.
  const auto input_of = [&, element = type](int sender) {
    const std::vector<int64_t> splits = splits_of(sender);
    return Values::sample(element, {std::accumulate(splits.begin(), splits.end(), int64_t{1}), 2}, sender);
  };
  Bytes output;
  std::vector<int64_t> received(job.size());
  job.alltoall(input_of(job.rank()).view(), output, {splits_of(job.rank()), received});

  Bytes wanted;
  for (int sender = 0; sender < job.size(); ++sender) {
    const std::vector<int64_t> splits = splits_of(sender);
    REQUIRE(received[sender] == splits[job.rank()]);
    append(wanted, input_of(sender)
                       .rows(std::accumulate(splits.begin(), splits.begin() + job.rank(), int64_t{0}),
                             received[sender])
                       .bytes);
  }
  REQUIRE((output == wanted));
}

TEST_CASE("alltoall without splits sends equal parts of every type") {
  const Context job;
  for (const DataType type : all_types()) {
    const std::vector<int64_t> shape{int64_t{2} * job.size(), 5};
    Bytes output;
    const Values input = Values::sample(type, shape, job.rank());
    job.alltoall_async(input.view(), output).wait();
    Bytes wanted;
    for (int sender = 0; sender < job.size(); ++sender)
      append(wanted, Values::sample(type, shape, sender).rows(2 * job.rank(), 2).bytes);
    REQUIRE((output == wanted));
  }
}

TEST_CASE("reducescatter gives each rank its block of the rows") {
  const Context job;
  for (const DataType type : all_types()) {
    const bool large = type == DataType::kBfloat16 || type == DataType::kInt64;
    for (const int64_t rows : std::vector<int64_t>{0, 1, large ? affordable(job, 50'003) : 7}) {
      ReduceOptions options{.op = ROUNDEL_AVERAGE, .prescale = large ? 2.0 : 1.0, .postscale = 3};
      if (type == DataType::kBool || rows == 1) options = {.op = ROUNDEL_MAX};
      const Values input = Values::sample(type, {rows, large ? 7 : 3}, job.rank());
      const Values wanted =
          my_block(job, {type, input.shape, expected_reduction(input, 0, job.size(), options)});
      const Values output = wanted.zeroed();
      job.reducescatter(input.view(), output.view(), options);
      CAPTURE(type, rows);
      REQUIRE(matches(output, wanted.bytes, job.size(), options));
    }
  }
}

TEST_CASE("a grouped reducescatter, fused or not") {
  const Context job(with_fusion_threshold(GENERATE(0, -1)));
  const ReduceOptions options{.op = ROUNDEL_SUM};
  std::vector<Values> inputs;
  std::vector<Values> outputs;
  for (const int64_t rows : std::vector<int64_t>{1, 0, 11, 4, affordable(job, 9000)}) {
    inputs.push_back(Values::sample(rows == 4 ? DataType::kInt8 : DataType::kFloat32, {rows, 3}, job.rank()));
    outputs.push_back(my_block(job, inputs.back()).zeroed());
  }
  job.grouped_reducescatter(views_of(inputs), views_of(outputs), options);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Values whole{inputs[i].type, inputs[i].shape,
                       expected_reduction(inputs[i], 0, job.size(), options)};
    REQUIRE((outputs[i].bytes == my_block(job, whole).bytes));
  }
}

}  // namespace
}  // namespace roundel::tests
