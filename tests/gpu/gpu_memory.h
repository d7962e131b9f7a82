#pragma once

#include <cuda_runtime_api.h>

#include <cstdlib>
#include <roundel/roundel.hpp>
#include <string>

// A program's side of CUDA, as a framework would have it.
namespace roundel::tests {

inline void check_cuda(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

/// Makes the GPU of this worker's local rank the calling thread's, and returns it. Workers share if they
/// must.
inline int use_own_gpu() {
  int count = 0;
  check_cuda(cudaGetDeviceCount(&count));
  const char* local_rank = std::getenv("LOCAL_RANK");
  const int index = local_rank == nullptr ? 0 : std::atoi(local_rank) % count;
  check_cuda(cudaSetDevice(index));
  return index;
}

class GpuStream {
 public:
  GpuStream() { check_cuda(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking)); }
  GpuStream(const GpuStream&) = delete;
  GpuStream& operator=(const GpuStream&) = delete;
  ~GpuStream() {
    cudaStreamSynchronize(stream_);
    cudaStreamDestroy(stream_);
  }

  [[nodiscard]] int device() const { return device_; }
  [[nodiscard]] cudaStream_t get() const { return stream_; }

 private:
  int device_ = use_own_gpu();
  cudaStream_t stream_ = nullptr;
};

/// Memory whose whole life is ordered by one stream.
class GpuMemory {
 public:
  GpuMemory(const GpuStream& stream, size_t bytes) : stream_(stream), bytes_(bytes) {
    if (bytes != 0) check_cuda(cudaMallocAsync(&data_, bytes, stream.get()));
  }
  GpuMemory(const GpuMemory&) = delete;
  GpuMemory& operator=(const GpuMemory&) = delete;
  ~GpuMemory() {
    if (data_ != nullptr) cudaFreeAsync(data_, stream_.get());
  }

  [[nodiscard]] std::byte* data() const { return static_cast<std::byte*>(data_); }

  [[nodiscard]] Tensor view(roundel_dtype type, std::vector<int64_t> shape, size_t offset = 0) const {
    return Tensor(data() + offset, type, std::move(shape))
        .on_device(ROUNDEL_CUDA, stream_.device(), stream_.get());
  }

  /// Does not wait for the stream.
  void write(const void* from) const {
    check_cuda(cudaMemcpyAsync(data_, from, bytes_, cudaMemcpyHostToDevice, stream_.get()));
  }
  void read(void* to) const {
    check_cuda(cudaMemcpyAsync(to, data_, bytes_, cudaMemcpyDeviceToHost, stream_.get()));
    check_cuda(cudaStreamSynchronize(stream_.get()));
  }

 private:
  const GpuStream& stream_;
  size_t bytes_;
  void* data_ = nullptr;
};

}  // namespace roundel::tests
