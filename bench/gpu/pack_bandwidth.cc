// The pack kernel's bandwidth beside a device-to-device copy of as many bytes.
// usage: pack_bandwidth [KIB_PER_TENSOR [LAUNCHES]]
#include "bench/gpu/race.h"
#include "collectives/nccl/cuda/pass_kernel.h"
#include "common/concat.h"

namespace {

using namespace roundel::collectives;
using gpu_bench::check;

// Every byte of the input is 0x3c. Doubling adds one to the exponent.
struct Case {
  const char* name;
  DataType type;
  double factor;
  std::string element;  ///< Of the result.
};

void measure(const Case& each, size_t tensor_bytes, int launches, cudaStream_t stream) {
  const size_t bytes = tensor_bytes * nccl::Pass::kMostSegments;
  const gpu_bench::Buffer input(bytes, 0x3c, stream);
  const gpu_bench::Buffer packed(bytes, 0, stream);
  const gpu_bench::Buffer copied(bytes, 0, stream);
  nccl::Pass pass{each.type, each.type, Operator::kSum, 1, each.factor};
  for (size_t at = 0; at < bytes; at += tensor_bytes) {
    pass.add(input.data() + bytes - tensor_bytes - at, packed.data() + at, tensor_bytes / size_of(each.type));
  }
  const auto repeated = [&](auto launch) {
    return [=] {
      for (int i = 0; i < launches; ++i) check(launch(), "launch");
      check(cudaStreamSynchronize(stream), "finish");
    };
  };
  const gpu_bench::Times times = gpu_bench::race(
      9, repeated([&] { return nccl::launch_pass(pass, stream); }), repeated([&] {
        return cudaMemcpyAsync(copied.data(), input.data(), bytes, cudaMemcpyDeviceToDevice, stream);
      }));
  packed.require(each.element);
  gpu_bench::print_row(roundel::concat(pass.size, " x ", tensor_bytes >> 10, " KiB, ", each.name),
                       static_cast<double>(bytes) * launches, times, 90);
}

}  // namespace

int main(int argc, char** argv) try {
  const size_t tensor_bytes = (argc > 1 ? std::stoul(argv[1]) : 1024) << 10;
  const int launches = argc > 2 ? std::stoi(argv[2]) : 50;
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream");
  check(nccl::load_pass_kernel(), "load the kernel");
  gpu_bench::print_heading("cudaMemcpy");
  for (const Case& each : {Case{"float32", DataType::kFloat32, 1, "\x3c\x3c\x3c\x3c"},
                           Case{"float32 scaled", DataType::kFloat32, 2, "\x3c\x3c\xbc\x3c"},
                           Case{"bfloat16 scaled", DataType::kBfloat16, 2, "\xbc\x3c"}}) {
    measure(each, tensor_bytes, launches, stream);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "pack_bandwidth: %s\n", error.what());
  return 1;
}
