#pragma once

#include <memory>
#include <mutex>
#include <span>

#include "collectives/nccl/memory.h"

namespace roundel::runtime {

/// Memory for a snapshot, on the host or on a GPU. A forked child does not have it, so a fork does not make
/// later writes copy its pages. Everything throws Failure.
class Buffer {
 public:
  enum class Kind : uint8_t { kPageable, kPinned, kDevice };

  Buffer() = default;
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  /// The contents are lost. `gpu` is not used for pageable memory.
  void allocate(size_t bytes, Kind kind = Kind::kPageable, int gpu = 0);
  void release();

  [[nodiscard]] bool holds(size_t bytes) const { return bytes <= capacity_; }
  [[nodiscard]] bool holds(size_t bytes, Kind kind) const { return holds(bytes) && kind_ == kind; }
  [[nodiscard]] bool is_on_device() const { return kind_ == Kind::kDevice; }
  [[nodiscard]] std::byte* data() const { return memory_.get(); }

  /// Copies between this and the stream's GPU, in the stream's order and after all earlier ones.
  void enqueue(collectives::nccl::Stream stream, std::span<const collectives::nccl::Copy> copies) const;
  /// Waits for those.
  void await() const;

  /// Copies between this and other memory, which is on `gpu` or, if that is negative, on the host. It waits.
  void copy(collectives::nccl::Copy copy, int gpu) const;

 private:
  [[nodiscard]] collectives::nccl::SharedEvent last_use() const;

  std::shared_ptr<std::byte> memory_;
  std::shared_ptr<void> pinning_;
  size_t capacity_ = 0;
  Kind kind_ = Kind::kPageable;
  int gpu_ = 0;
  mutable std::mutex mutex_;                         ///< A checkpoint's thread also reads this:
  mutable collectives::nccl::SharedEvent last_use_;  ///< after the latest copy that has been enqueued.
};

}  // namespace roundel::runtime
