// A float32 sum through Roundel beside direct calls of a blocking NCCL communicator, with a worker per GPU.
// An average runs beside the same sum, which shows what the division costs.
// usage: roundel run -np auto allreduce_beside_nccl [MIB...]
#include <deque>
#include <roundel/roundel.hpp>

#include "bench/gpu/race.h"
#include "collectives/nccl/cuda/library.h"
#include "common/concat.h"

namespace {

using gpu_bench::Buffer;
using gpu_bench::check;
using roundel::collectives::nccl::Library;

constexpr int kCalls = 8;

void require(ncclResult_t result) {
  if (result != ncclSuccess) throw std::runtime_error(Library::get().error_string(result));
}

ncclComm_t connect(const roundel::Context& job) {
  ncclUniqueId id{};
  if (job.rank() == 0) require(Library::get().unique_id(&id));
  job.broadcast(id.internal, 0);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 1;
  ncclComm_t communicator = nullptr;
  require(Library::get().init(&communicator, job.size(), id, job.rank(), &config));
  return communicator;
}

void measure(const roundel::Context& job, ncclComm_t communicator, cudaStream_t stream, size_t mebibytes,
             bool waits_for_each, roundel_reduce_op op) {
  const size_t bytes = mebibytes << 20;
  const size_t count = bytes / sizeof(float);
  // The last rank alone brings something, so that a sum has the same bytes.
  const Buffer input(bytes, job.rank() == job.size() - 1 ? 0x3c : 0, stream);
  std::deque<Buffer> outputs;
  for (int call = 0; call < 2 * kCalls; ++call) outputs.emplace_back(bytes, 0xff, stream);
  const auto view = [&](const Buffer& buffer) {
    return roundel::Tensor(buffer.data(), ROUNDEL_FLOAT32, {static_cast<int64_t>(count)})
        .on_device(ROUNDEL_CUDA, job.local_rank(), stream);
  };

  // The pass that divides is made all the same, and leaves the bytes as they are.
  const double prescale = op == ROUNDEL_AVERAGE ? job.size() : 1;
  const auto through_roundel = [&] {
    std::vector<roundel::Request> requests;
    for (int call = 0; call < kCalls; ++call) {
      requests.push_back(
          job.allreduce_async(view(input), view(outputs[call]), {.op = op, .prescale = prescale}));
      if (waits_for_each) requests.back().wait();
    }
    for (roundel::Request& request : requests) request.wait();
  };
  const auto directly = [&] {
    for (int call = 0; call < kCalls; ++call) {
      require(Library::get().allreduce(input.data(), outputs[kCalls + call].data(), count, ncclFloat32,
                                       ncclSum, communicator, stream));
      if (waits_for_each || call == kCalls - 1) check(cudaStreamSynchronize(stream), "finish");
    }
  };
  const gpu_bench::Times times = gpu_bench::race(9, through_roundel, directly);
  for (const Buffer& output : outputs) output.require("\x3c");
  if (job.rank() != 0) return;
  gpu_bench::print_row(roundel::concat(mebibytes, " MiB, ", waits_for_each ? "each awaited" : "8 under way",
                                       op == ROUNDEL_AVERAGE ? ", average" : ""),
                       static_cast<double>(bytes) * kCalls, times,
                       mebibytes >= 16 && op == ROUNDEL_SUM ? 97 : 0);
}

}  // namespace

int main(int argc, char** argv) try {
  std::vector<std::string> sizes(argv + 1, argv + argc);
  if (sizes.empty()) sizes = {"1", "16", "64", "256"};
  const roundel::Context job;
  check(cudaSetDevice(job.local_rank()), "use the GPU of this local rank");
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream");
  ncclComm_t communicator = connect(job);
  if (job.rank() == 0) gpu_bench::print_heading("NCCL");
  for (const std::string& size : sizes) {
    for (const bool waits_for_each : {false, true})
      measure(job, communicator, stream, std::stoul(size), waits_for_each, ROUNDEL_SUM);
    measure(job, communicator, stream, std::stoul(size), false, ROUNDEL_AVERAGE);
  }
  require(Library::get().destroy(communicator));
  job.barrier();
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "allreduce_beside_nccl: %s\n", error.what());
  return 1;
}
