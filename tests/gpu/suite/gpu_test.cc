// What only GPU tensors have: streams, devices, staging memory and one order of launches.
#include <deque>
#include <filesystem>
#include <future>

#include "tests/conformance/worker.h"
#include "tests/gpu/gpu_memory.h"
#include "tests/gpu/suite/mirror.h"

namespace roundel::tests {
namespace {

using Catch::Contains;
using namespace std::chrono_literals;

/// Holds a stream up until it is opened.
class Gate {
 public:
  explicit Gate(const GpuStream& stream) {
    const auto wait = [](void* future) {
      const std::unique_ptr<std::future<void>> owned(static_cast<std::future<void>*>(future));
      owned->wait();
    };
    check_cuda(cudaLaunchHostFunc(stream.get(), wait, new std::future(promise_.get_future())));
  }
  void open() { promise_.set_value(); }

 private:
  std::promise<void> promise_;
};

/// One int32 on the GPU.
struct Number {
  Number(const GpuStream& stream, int32_t value) : memory(stream, sizeof value) { memory.write(&value); }
  [[nodiscard]] Tensor view() const { return memory.view(ROUNDEL_INT32, {1}); }
  [[nodiscard]] int32_t read() const {
    int32_t value = 0;
    memory.read(&value);
    return value;
  }

  GpuMemory memory;
};

void require_usable_on_gpu(const Context& job, const GpuStream& stream, int set = 0) {
  const Number one(stream, 1);
  job.allreduce(one.view(), one.view(), {.op = ROUNDEL_SUM, .process_set = set});
  REQUIRE(one.read() == job.process_set_size(set));
}

TEST_CASE(
    "an operation waits for its producer's stream, and neither the caller nor the CPU's operations do") {
  const Unmirrored unmirrored;
  const Context job;
  const GpuStream stream;
  require_usable_on_gpu(job, stream);
  const Number late(stream, 0);
  const Number source(stream, job.rank() + 1);
  Gate gate(stream);
  check_cuda(
      cudaMemcpyAsync(late.memory.data(), source.memory.data(), 4, cudaMemcpyDeviceToDevice, stream.get()));
  Request request = job.allreduce_async(late.view(), late.view(), {"late", ROUNDEL_MAX});
  require_usable(job);
  const bool completes_early = std::getenv("HOROVOD_ENABLE_ASYNC_COMPLETION") != nullptr;
  CHECK(request.wait_for(completes_early ? 60s : 20ms) == completes_early);
  gate.open();
  request.wait();
  REQUIRE(late.read() == job.size());
}

TEST_CASE("an operation may finish at its launch, and any stream may then wait for it") {
  const Unmirrored unmirrored;
  const Context job;
  const GpuStream first;
  const GpuStream second;
  require_usable_on_gpu(job, first);
  const Number sum(first, 1);
  Gate gate(first);
  const ReduceOptions options{.name = "again", .op = ROUNDEL_SUM, .completion = ROUNDEL_COMPLETE_AT_LAUNCH};
  job.allreduce(sum.view(), sum.view(), options);
  Request request = job.allreduce_async(sum.view(), sum.view(), options);
  request.wait();
  request.wait_on_stream(second.get());
  gate.open();
  int32_t value = 0;
  check_cuda(cudaMemcpyAsync(&value, sum.memory.data(), 4, cudaMemcpyDeviceToHost, second.get()));
  check_cuda(cudaStreamSynchronize(second.get()));
  REQUIRE(value == job.size() * job.size());
  job.synchronize();
}

TEST_CASE("memory tells its GPU, also to a thread that has chosen none") {
  const GpuStream stream;
  const Number number(stream, 1);
  int32_t gpu = -1;
  std::async(std::launch::async, [&] { check(roundel_gpu_of(number.memory.data(), &gpu)); }).get();
  CHECK(gpu == stream.device());
  CHECK(roundel_gpu_of(&gpu, &gpu) == ROUNDEL_INVALID_ARGUMENT);
}

TEST_CASE("an output on another stream waits for that stream too") {
  const Unmirrored unmirrored;
  const Context job;
  const GpuStream first;
  const GpuStream second;
  const Number input(first, 2);
  const Number output(second, -1);
  job.allreduce(input.view(), output.view(), {.op = ROUNDEL_SUM});
  REQUIRE(output.read() == 2 * job.size());
}

TEST_CASE("an alltoall on GPUs opens no connections of its own for the sizes") {
  const Context job;
  const auto sockets = [] {
    const std::filesystem::directory_iterator descriptors("/proc/self/fd");
    return std::count_if(begin(descriptors), end(descriptors),
                         [](const auto& each) { return each.is_socket(); });
  };
  const std::vector<int32_t> rows(job.size(), job.rank());
  std::vector<int32_t> output;
  job.allgather(rows, output);
  const auto before = sockets();
  job.alltoall(rows, output);
  CHECK(sockets() == before);
  CHECK(output.back() == job.size() - 1);
  job.barrier();
}

TEST_CASE("a group may have tensors on both devices") {
  const Unmirrored unmirrored;
  const Context job;
  const GpuStream stream;
  const Number on_gpu(stream, 3);
  std::vector<int32_t> on_cpu{5};
  job.grouped_allreduce({on_gpu.view(), on_cpu}, {on_gpu.view(), on_cpu}, {.op = ROUNDEL_SUM});
  REQUIRE(on_gpu.read() == 3 * job.size());
  REQUIRE(on_cpu[0] == 5 * job.size());
}

TEST_CASE("mistakes with devices are explained, and the job stays usable") {
  const Unmirrored unmirrored;
  const Context job;
  const GpuStream stream;
  require_usable_on_gpu(job, stream);
  const Number number(stream, 1);
  std::vector<int32_t> host{1};
  const auto refusal = [&](roundel_status status, const Tensor& input, const Tensor& output,
                           roundel_reduce_op op = ROUNDEL_SUM) {
    return error_of(status, [&] { job.allreduce(input, output, {"step", op}); });
  };

  const Tensor real = number.memory.view(ROUNDEL_FLOAT32, {1});
  CHECK_THAT(refusal(ROUNDEL_UNSUPPORTED, real, real, ROUNDEL_ADASUM),
             Contains("Adasum cannot reduce a tensor on a GPU"));
  CHECK_THAT(refusal(ROUNDEL_INVALID_ARGUMENT, number.view(), host), Contains("and the other is not"));
  const Tensor claimed = Tensor(host).on_device(ROUNDEL_CUDA, stream.device(), nullptr);
  CHECK_THAT(refusal(ROUNDEL_INVALID_ARGUMENT, claimed, claimed), Contains("is in ordinary memory"));
  const Tensor elsewhere = number.view().on_device(ROUNDEL_CUDA, stream.device() + 1, nullptr);
  CHECK_THAT(refusal(ROUNDEL_UNSUPPORTED, elsewhere, elsewhere), Contains("but this worker uses GPU"));
  CHECK_THAT(refusal(ROUNDEL_INVALID_ARGUMENT, number.view(), elsewhere), Contains("tensors on GPUs"));

  const Tensor per_thread = number.view().on_device(ROUNDEL_CUDA, stream.device(), cudaStreamPerThread);
  CHECK_THAT(refusal(ROUNDEL_UNSUPPORTED, per_thread, per_thread), Contains("cudaStreamPerThread"));

  cudaGraph_t graph = nullptr;
  check_cuda(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeRelaxed));
  CHECK_THAT(refusal(ROUNDEL_UNSUPPORTED, number.view(), number.view()), Contains("CUDA graph"));
  check_cuda(cudaStreamEndCapture(stream.get(), &graph));

  if (job.size() > 1) {
    const Tensor mine = job.rank() == 0 ? Tensor(host) : number.view();
    CHECK_THAT(refusal(ROUNDEL_MISMATCH, mine, mine), Contains("the device of operation 'step'") &&
                                                          Contains("[1] on the CPU") &&
                                                          Contains("[1] on a GPU"));
  }
  require_usable_on_gpu(job, stream);
}

TEST_CASE("a thread that has never used CUDA may submit") {
  const Unmirrored unmirrored;
  const Context job;
  const GpuStream stream;
  const Number number(stream, 1);
  std::async(std::launch::async, [&] {
    job.allreduce(number.view(), number.view(), {.op = ROUNDEL_SUM});
  }).get();
  REQUIRE(number.read() == job.size());
}

TEST_CASE("views at any alignment are fused, and the bytes between them stay") {
  const Unmirrored unmirrored;
  const Context job;
  const GpuStream stream;
  Bytes bytes(4000, std::byte{1});
  const GpuMemory memory(stream, bytes.size());
  memory.write(bytes.data());
  std::vector<Tensor> views;
  for (int64_t i = 0; i < 40; ++i) {
    views.push_back(memory.view(ROUNDEL_UINT8, {50 + i}, 97 * i));
    std::fill_n(bytes.begin() + 97 * i, 50 + i, static_cast<std::byte>(3 * job.size()));
  }
  job.grouped_allreduce(views, views, {.op = ROUNDEL_SUM, .postscale = 3});
  Bytes result(bytes.size());
  memory.read(result.data());
  REQUIRE((result == bytes));
}

TEST_CASE("more launches than the GPU can queue wait on the host") {
  const Context job;
  const ReduceOptions options{.op = ROUNDEL_SUM, .prescale = 2};
  const std::vector<Values> inputs(400, Values::sample(DataType::kInt32, {job.size()}, job.rank()));
  const std::vector<Values> outputs(inputs.size(), Values::sample(DataType::kInt32, {1}, 0));
  job.grouped_reducescatter(views_of(inputs), views_of(outputs), options);
  const Values whole{DataType::kInt32, {job.size()}, expected_reduction(inputs[0], 0, job.size(), options)};
  for (const Values& output : outputs) REQUIRE((output.bytes == whole.rows(job.rank(), 1).bytes));
}

TEST_CASE("what must be staged may be larger than the staging memory") {
  const Context job(with_fusion_threshold(0));
  const ReduceOptions options{.op = ROUNDEL_AVERAGE, .prescale = 2};
  const Values input = Values::sample(DataType::kInt16, {1'100'003}, job.rank());
  const Values whole{input.type, input.shape, expected_reduction(input, 0, job.size(), options)};
  const Values block = block_of(whole, job.rank(), job.size());
  const Values output = block.zeroed();
  job.reducescatter(input.view(), output.view(), options);
  REQUIRE((output.bytes == block.bytes));
  job.allreduce(input.view(), input.view(), options);
  REQUIRE((input.bytes == whole.bytes));
}

TEST_CASE("overlapping sets that are submitted in opposite orders launch in one") {
  const Unmirrored unmirrored;
  const Context job;
  const GpuStream stream;
  if (job.size() < 3) return require_usable_on_gpu(job, stream);
  std::vector<int> sets{0};
  for (const std::vector<int>& ranks : {std::vector{0, 1}, std::vector{1, 2}, std::vector{0, 2}}) {
    const int set = job.add_process_set(ranks);
    if (job.process_set_rank(set) >= 0) sets.push_back(set);
  }
  if (job.rank() % 2 == 1) std::reverse(sets.begin(), sets.end());
  for (int step = 0; step < 30; ++step) {
    std::deque<Number> numbers;
    std::vector<Request> requests;
    for (const int set : sets) {
      const Tensor view = numbers.emplace_back(stream, step).view();
      requests.push_back(job.allreduce_async(view, view, {.op = ROUNDEL_SUM, .process_set = set}));
    }
    for (size_t i = 0; i < sets.size(); ++i) {
      requests[i].wait();
      REQUIRE(numbers[i].read() == step * job.process_set_size(sets[i]));
    }
  }
  job.barrier();
}

}  // namespace
}  // namespace roundel::tests
