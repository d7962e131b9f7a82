#include "tests/conformance/worker.h"

namespace roundel::tests {
namespace {

TEST_CASE("broadcast of every type from every root") {
  const Context job;
  for (int root = 0; root < job.size(); ++root) {
    for (const DataType type : all_types()) {
      const Values values = Values::sample(type, {2, 9}, job.rank());
      job.broadcast(values.view(), root);
      REQUIRE((values.bytes == Values::sample(type, {2, 9}, root).bytes));
    }
  }
}

TEST_CASE("broadcast into a separate output leaves the input alone", "[wide]") {
  const Context job;
  const int root = job.size() - 1;
  for (const int64_t count : {0, 1, 300'001}) {
    const Values input = Values::sample(DataType::kInt32, {count}, job.rank());
    const Values output = input.zeroed();
    const Tensor input_view = input.view();
    const Tensor output_view = output.view();
    const roundel_tensor from = input_view.as_input();
    const roundel_tensor to = output_view.as_output();
    check(roundel_broadcast(job.get(), &from, &to, root, nullptr));
    REQUIRE((output.bytes == Values::sample(DataType::kInt32, {count}, root).bytes));
    REQUIRE((input.bytes == Values::sample(DataType::kInt32, {count}, job.rank()).bytes));
  }
}

}  // namespace
}  // namespace roundel::tests
