#pragma once

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <string>
#include <vector>

#include "collectives/nccl/cuda/driver.h"

namespace gpu_bench {

using roundel::collectives::nccl::check;

/// Device memory, with a stream's order.
class Buffer {
 public:
  Buffer(size_t bytes, int fill, cudaStream_t stream) : bytes_(bytes), stream_(stream) {
    check(cudaMalloc(&data_, bytes), "allocate a buffer");
    set(fill);
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { cudaFree(data_); }

  [[nodiscard]] std::byte* data() const { return static_cast<std::byte*>(data_); }

  void set(int fill) const {
    check(cudaMemsetAsync(data_, fill, bytes_, stream_), "fill a buffer");
    check(cudaStreamSynchronize(stream_), "fill a buffer");
  }

  /// Throws unless it is `unit` over and over.
  void require(const std::string& unit) const {
    std::string all(bytes_, '\0');
    check(cudaMemcpyAsync(all.data(), data_, bytes_, cudaMemcpyDeviceToHost, stream_), "read a buffer");
    check(cudaStreamSynchronize(stream_), "read a buffer");
    if (!all.starts_with(unit) || !std::equal(all.begin() + std::ssize(unit), all.end(), all.begin())) {
      throw std::runtime_error("a result is wrong");
    }
  }

 private:
  size_t bytes_;
  cudaStream_t stream_;
  void* data_ = nullptr;
};

struct Times {
  double roundel;
  double peer;
};

/// The medians of interleaved rounds, in seconds, after one of each that is not counted.
inline Times race(int rounds, const std::function<void()>& roundel, const std::function<void()>& peer) {
  std::vector<double> times[2];
  for (int turn = 0; turn < 2 * (rounds + 1); ++turn) {
    const auto start = std::chrono::steady_clock::now();
    (turn % 2 == 0 ? roundel : peer)();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    if (turn >= 2) times[turn % 2].push_back(taken.count());
  }
  for (std::vector<double>& each : times) std::sort(each.begin(), each.end());
  return {times[0][rounds / 2], times[1][rounds / 2]};
}

inline void print_heading(const char* peer) {
  std::printf("%-34s %14s %14s %7s %7s\n", "case", "Roundel", peer, "share", "target");
}

inline void print_row(const std::string& name, double bytes, Times times, int target) {
  const double share = 100 * times.peer / times.roundel;
  std::printf("%-34s %9.1f GB/s %9.1f GB/s %6.1f%%", name.c_str(), bytes / times.roundel / 1e9,
              bytes / times.peer / 1e9, share);
  if (target != 0) std::printf(" %6d%% %s", target, share >= target ? "met" : "MISSED");
  std::printf("\n");
}

}  // namespace gpu_bench
