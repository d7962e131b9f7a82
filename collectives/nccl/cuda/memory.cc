#include "collectives/nccl/memory.h"

#include <cstdio>

#include "collectives/nccl/cuda/driver.h"
#include "collectives/nccl/cuda/pass_kernel.h"
#include "collectives/nccl/device.h"
#include "common/failure.h"

namespace roundel::collectives::nccl {
namespace {

void copy_async(const Copy& copy, cudaStream_t stream) {
  check(cudaMemcpyAsync(copy.to, copy.from, copy.bytes, cudaMemcpyDefault, stream), "copy the state");
}

void copy_in_kernels(std::span<const Copy> copies, cudaStream_t stream) {
  Pass pass{};
  for (const Copy& copy : copies) {
    pass.add(copy.from, copy.to, copy.bytes);
    if (!pass.is_full() && &copy != &copies.back()) continue;
    if (pass.size != 0) check(launch_pass(pass, stream), "copy the state");
    pass.size = 0;
  }
}

}  // namespace

MemoryInfo memory_info(int gpu) {
  const OnDevice on(gpu);
  MemoryInfo info;
  check(cudaMemGetInfo(&info.free, &info.total), "tell how much memory is free");
  return info;
}

// The runtime's own call might open a context on the thread's current GPU.
int gpu_of(const void* memory) {
  constexpr int kDeviceOrdinal = 9;  // CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
  (void)count_devices();
  static auto* const get_attribute = driver_function<int(void*, int, uintptr_t)>("cuPointerGetAttribute");
  int gpu = -1;
  if (get_attribute(&gpu, kDeviceOrdinal, reinterpret_cast<uintptr_t>(memory)) == 0) return gpu;
  refuse("the memory is on no GPU that this worker sees");
}

std::shared_ptr<std::byte> allocate(int gpu, size_t bytes, const char* purpose) {
  const OnDevice on(gpu);
  check(load_pass_kernel(), "load Roundel's kernel");
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, bytes);
  if (status == cudaErrorMemoryAllocation) {
    throw Failure(Failure::Kind::kGpuMemory, "GPU ", gpu, " is out of memory: it has ",
                  memory_info(gpu).free >> 20, " MiB free, and Roundel needs ", ((bytes - 1) >> 20) + 1,
                  " MiB for ", purpose);
  }
  check(status, "allocate memory");
  return {static_cast<std::byte*>(memory), [gpu](void* own) { release_on(gpu, [own] { cudaFree(own); }); }};
}

std::shared_ptr<void> pin(int gpu, std::span<std::byte> memory) {
  const OnDevice on(gpu);
  const cudaError_t status = cudaHostRegister(memory.data(), memory.size(), cudaHostRegisterPortable);
  if (status != cudaSuccess) {
    std::fprintf(stderr, "roundel: CUDA cannot pin %zu MiB for commits (%s), so they will be slower\n",
                 memory.size() >> 20, cudaGetErrorString(status));
    return nullptr;
  }
  return {memory.data(), [gpu](void* own) { release_on(gpu, [own] { cudaHostUnregister(own); }); }};
}

SharedEvent enqueue_copies(Stream stream, std::span<const Copy> copies, bool within_gpu) {
  const OnDevice on(stream.gpu);
  auto* const handle = static_cast<cudaStream_t>(stream.handle);
  if (within_gpu) {
    copy_in_kernels(copies, handle);
  } else {
    for (const Copy& copy : copies) copy_async(copy, handle);
  }
  return std::make_shared<CudaEvent>(stream.gpu, handle);
}

void copy_and_wait(int gpu, Copy copy) {
  const OnDevice on(gpu);
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream");
  const std::unique_ptr<CUstream_st, decltype(&cudaStreamDestroy)> owner(stream, cudaStreamDestroy);
  copy_async(copy, stream);
  check(cudaStreamSynchronize(stream), "copy the state");
}

void synchronize(Stream stream) {
  (void)count_devices();
  const OnDevice on(stream.gpu);
  check(cudaStreamSynchronize(static_cast<cudaStream_t>(stream.handle)), "finish the step");
}

}  // namespace roundel::collectives::nccl
