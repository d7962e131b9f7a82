#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "tests/stand_in/cuda/memory.h"
#include "tests/stand_in/cuda/stream.h"

namespace roundel::stand_in {

/// What tests read through stand_in_counts(), in this order.
struct Counts {
  std::atomic<uint64_t> synchronisations = 0;  ///< Calls that block the host until the GPU has caught up.
  std::atomic<uint64_t> own_kernels = 0;
  std::atomic<uint64_t> framework_kernels = 0;
  std::atomic<uint64_t> bytes_to_host = 0;
  std::atomic<uint64_t> pageable_bytes_to_host = 0;
  std::atomic<uint64_t> nccl_bytes = 0;  ///< Of the outputs of its calls.
};

/// Whether the code at this address is PyTorch's, which may do some things that Roundel must not.
[[nodiscard]] bool is_framework(const void* caller);

/// The GPUs of this process. There is one, which is never destroyed.
struct Machine {
  [[nodiscard]] static Machine& get();

  /// The calling thread's GPU, on which this opens a context. A worker may have one on a single GPU.
  [[nodiscard]] int use_current_device();
  /// -1 until the thread has chosen one, and then CUDA takes GPU 0.
  [[nodiscard]] static int& current_device();

  /// Blocks until every stream is empty.
  void synchronize();

  // With the lock held.
  [[nodiscard]] bool is_pinned(const void* address) const;
  [[nodiscard]] std::shared_ptr<Stream> stream(cudaStream_t handle);
  [[nodiscard]] cudaStream_t add_stream(int priority);
  [[nodiscard]] std::shared_ptr<Allocation> allocation_at(const void* address) const;

  std::mutex mutex;
  std::map<cudaStream_t, std::shared_ptr<Stream>> streams;
  std::map<const void*, std::shared_ptr<Allocation>> allocations;
  std::map<const void*, size_t> pinned;
  Counts counts;
  Past seen;  ///< What the host has seen to be over.
  int streams_made = 0;
  std::atomic<int> context = -1;
  std::atomic<int> pending_collectives = 0;
};

/// Puts one task on a stream. Holds the machine's lock while it lives.
class Launch {
 public:
  Launch(cudaStream_t handle, std::string name, bool keeps_promise = false);

  [[nodiscard]] const std::shared_ptr<Stream>& stream() const { return stream_; }
  [[nodiscard]] Moment moment() const { return {stream_->id, stream_->pushed}; }

  /// The host's way to device memory, for the task to use.
  [[nodiscard]] const std::byte* read(const void* address, size_t bytes) {
    return use(address, bytes, false);
  }
  [[nodiscard]] std::byte* write(const void* address, size_t bytes) { return use(address, bytes, true); }

  /// Call it once.
  void run(std::function<void()> task);

 private:
  [[nodiscard]] std::byte* use(const void* address, size_t bytes, bool writes);

  Machine& machine_ = Machine::get();
  std::lock_guard<std::mutex> lock_{machine_.mutex};
  std::shared_ptr<Stream> stream_;
  std::string name_;
  std::vector<std::shared_ptr<Allocation>> used_;
};

}  // namespace roundel::stand_in
