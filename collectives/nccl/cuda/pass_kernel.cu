#include <algorithm>

#include "collectives/nccl/cuda/pass_body.h"
#include "collectives/nccl/cuda/pass_kernel.h"

namespace roundel::collectives::nccl {

constexpr unsigned kThreads = 256;
// Several times what the largest GPUs hold at once, so that the last wave is short.
constexpr uint64_t kMostBlocks = 8192;

__global__ void __launch_bounds__(kThreads) pass_kernel(const __grid_constant__ Pass pass) {
  run_pass(pass, uint64_t{blockIdx.x} * blockDim.x + threadIdx.x, uint64_t{gridDim.x} * blockDim.x);
}

cudaError_t load_pass_kernel() {
  cudaFuncAttributes attributes;
  return cudaFuncGetAttributes(&attributes, pass_kernel);
}

cudaError_t launch_pass(const Pass& pass, cudaStream_t stream) {
  const auto blocks = static_cast<unsigned>(std::min((pass.chunks() + kThreads - 1) / kThreads, kMostBlocks));
  void* argument = const_cast<Pass*>(&pass);
  return cudaLaunchKernel(pass_kernel, blocks, kThreads, &argument, 0, stream);
}

}  // namespace roundel::collectives::nccl
