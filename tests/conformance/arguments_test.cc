#include <array>
#include <cmath>

#include "tests/conformance/worker.h"

namespace roundel::tests {
namespace {

using Catch::Contains;

/// A valid call, for a test to spoil.
struct Call {
  std::array<float, 8> memory{};
  std::array<int64_t, 2> shape{2, 2};
  roundel_tensor input{
      sizeof(roundel_tensor), memory.data(), shape.data(), 2, ROUNDEL_FLOAT32, ROUNDEL_CPU, 0, nullptr};
  roundel_tensor output = input;
  roundel_reduce_options options = ROUNDEL_REDUCE_OPTIONS_INIT;
};

TEST_CASE("options of their first size are read no further, and all ranks must agree on travelling alone",
          "[cpu]") {
  const Context job;
  Call call;
  call.options.alone = job.rank() == 0 ? 1 : 0;
  const auto reduce = [&] { check(roundel_allreduce(job.get(), &call.input, &call.output, &call.options)); };
  if (job.size() > 1) CHECK_THAT(error_of(ROUNDEL_MISMATCH, reduce), Contains("about the fusion"));
  call.options.struct_size = offsetof(roundel_reduce_options, alone);
  CHECK_NOTHROW(reduce());
}

TEST_CASE("options of the first release are read no further", "[cpu]") {
  const Context job;
  Call call;
  roundel_options plain = ROUNDEL_OPTIONS_INIT;
  plain.completion = call.options.completion = 7;
  const auto reduce = [&] { check(roundel_allreduce(job.get(), &call.input, &call.output, &call.options)); };
  const auto meet = [&] { check(roundel_barrier(job.get(), &plain)); };
  CHECK_THAT(error_of(ROUNDEL_INVALID_ARGUMENT, reduce), Contains("unknown completion 7"));
  CHECK_THAT(error_of(ROUNDEL_INVALID_ARGUMENT, meet), Contains("unknown completion 7"));
  call.options.struct_size = 48;
  plain.struct_size = 24;
  CHECK_NOTHROW(reduce());
  CHECK_NOTHROW(meet());
  plain.completion = call.options.completion = 0;
  plain.timeout_ms = call.options.timeout_ms = -1;
  call.options.struct_size = 56;
  plain.struct_size = 32;
  CHECK_NOTHROW(reduce());
  CHECK_NOTHROW(meet());
}

TEST_CASE("an allreduce that travels alone has the same bits whatever else is under way", "[cpu]") {
  const Context job;
  std::vector<Values> apart;
  for (const uint64_t seed : {10, 20, 30})
    apart.push_back(Values::sample(DataType::kFloat32, {40'001}, seed + job.rank()));
  const std::vector<Values> together = apart;
  std::vector<Request> requests;
  for (const Values& values : apart) job.allreduce(values.view(), values.view(), {.alone = true});
  requests.reserve(together.size());
  for (const Values& values : together)
    requests.push_back(job.allreduce_async(values.view(), values.view(), {.alone = true}));
  for (size_t i = 0; i < requests.size(); ++i) {
    requests[i].wait();
    CHECK((together[i].bytes == apart[i].bytes));
  }
}

TEST_CASE("bad arguments are refused on the spot, and the job stays usable", "[cpu]") {
  const Context job;
  const auto refusal = [&](const std::function<void(Call&)>& spoil,
                           roundel_status status = ROUNDEL_INVALID_ARGUMENT) {
    Call call;
    spoil(call);
    return error_of(status,
                    [&] { check(roundel_allreduce(job.get(), &call.input, &call.output, &call.options)); });
  };
  const std::string long_name(ROUNDEL_MAX_NAME_BYTES + 1, 'n');

  if (job.rank() == 0) {
    CHECK_THAT(refusal([](Call& c) { c.input.struct_size = 0; }), Contains("ROUNDEL_*_INIT"));
    CHECK_THAT(refusal([](Call& c) { c.options.struct_size += 8; }, ROUNDEL_UNSUPPORTED),
               Contains("later release"));
    CHECK_THAT(refusal([](Call& c) { c.input.data = nullptr; }), Contains("data is NULL"));
    CHECK_THAT(refusal([](Call& c) { c.input.shape = nullptr; }), Contains("shape is NULL"));
    CHECK_THAT(refusal([](Call& c) { c.input.ndim = 65; }), Contains("65 dimensions"));
    CHECK_THAT(refusal([](Call& c) { c.shape[1] = -2; }), Contains("negative"));
    CHECK_THAT(refusal([](Call& c) { c.shape.fill(int64_t{1} << 40); }), Contains("too large"));
    CHECK_THAT(refusal([](Call& c) { c.input.dtype = 99; }), Contains("unknown dtype 99"));
    CHECK_THAT(refusal([](Call& c) { c.output.dtype = ROUNDEL_INT32; }),
               Contains("output is int32 [2, 2], but"));
    CHECK_THAT(refusal([](Call& c) { c.output.ndim = 1; }), Contains("output is float32 [2]"));
    CHECK_THAT(refusal([](Call& c) { c.output.data = &c.memory[1]; }), Contains("overlap"));
    CHECK_THAT(refusal([](Call& c) { c.input.data = static_cast<char*>(c.input.data) + 1; }),
               Contains("aligned"));
    ::setenv("CUDA_VISIBLE_DEVICES", "-1", 1);
    CHECK_THAT(refusal([](Call& c) { c.input.device_type = c.output.device_type = ROUNDEL_CUDA; },
                       ROUNDEL_UNSUPPORTED),
               Contains("cannot use a GPU: "));
    CHECK_THAT(refusal([](Call& c) { c.input.dtype = c.output.dtype = ROUNDEL_BOOL; }), Contains("averaged"));
    CHECK_THAT(refusal([](Call& c) { c.options.op = 9; }), Contains("unknown reduce op 9"));
    CHECK_THAT(refusal([](Call& c) { c.options.prescale = std::nan(""); }), Contains("finite"));
    CHECK_THAT(refusal([](Call& c) { c.options.process_set = 7; }), Contains("no process set 7"));
    CHECK_THAT(refusal([&](Call& c) { c.options.name = long_name.c_str(); }), Contains("longer than 4096"));

    std::vector<float> values(2);
    const auto invalid = [](const std::function<void()>& call) {
      return error_of(ROUNDEL_INVALID_ARGUMENT, call);
    };
    CHECK_THAT(invalid([&] { job.broadcast(values, job.size()); }), Contains("the root is rank"));
    const Values rows = Values::sample(DataType::kInt32, {job.size()}, 0);
    const Values scalar = Values::sample(DataType::kInt32, {}, 0);
    Bytes output;
    std::vector<int64_t> splits(job.size(), 1);
    const auto alltoall = [&] { job.alltoall(rows.view(), output, {splits}); };
    splits.back() = 2;
    CHECK_THAT(invalid(alltoall), Contains("add up to more than"));
    splits.back() = -1;
    CHECK_THAT(invalid(alltoall), Contains("negative"));
    splits.push_back(0);
    CHECK_THAT(invalid(alltoall), Contains("one for each"));
    if (job.size() > 2) CHECK_THAT(invalid([&] { job.alltoall(values, output); }), Contains("pass splits"));
    CHECK_THAT(invalid([&] { job.alltoall(scalar.view(), output); }), Contains("scalar"));
    CHECK_THAT(invalid([&] { job.reducescatter(scalar.view(), scalar.view()); }), Contains("scalar"));
    CHECK_THAT(invalid([&] { job.reducescatter(rows.view(), values); }), Contains("must be int32 [1]"));
    CHECK_THAT(invalid([&] { job.reducescatter(values, values, {.op = ROUNDEL_ADASUM}); }),
               Contains("only allreduce"));
    CHECK_THAT(invalid([&] { job.allreduce(rows.view(), rows.view(), {.op = ROUNDEL_ADASUM}); }),
               Contains("floating-point"));
    CHECK_THAT(invalid([&] { job.start_timeline("/proc/no such folder/t.json"); }), Contains("No such file"));
    CHECK_THAT(invalid([&] { job.publish_id("\xff", ""); }), Contains("UTF-8"));
    CHECK_THAT(invalid([&] { job.publish_id("big", long_name); }), Contains("4097 bytes"));
    CHECK_THAT(invalid([] { check(roundel_barrier(nullptr, nullptr)); }),
               Contains("'context' must not be NULL"));
  }
  require_usable(job);
}

}  // namespace
}  // namespace roundel::tests
