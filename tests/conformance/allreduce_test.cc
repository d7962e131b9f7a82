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
  REQUIRE((output.bytes == wanted));
  job.allreduce_async(input.view(), input.view(), options).wait();
  REQUIRE((input.bytes == wanted));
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
         std::vector<std::vector<int64_t>>{{}, {0}, {4, 0, 2}, {7, 11, 1301}}) {
      check_allreduce(job, type, shape, {.name = "same name, any shape", .op = ROUNDEL_SUM});
    }
  }
}

TEST_CASE("allreduce scales before and after") {
  const Context job;
  for (const DataType type : {DataType::kInt32, DataType::kFloat16, DataType::kFloat32}) {
    for (const int64_t count : {5, 40'000}) {
      check_allreduce(job, type, {count}, {.op = ROUNDEL_AVERAGE, .prescale = 0.5, .postscale = 3});
    }
  }
}

}  // namespace
}  // namespace roundel::tests
