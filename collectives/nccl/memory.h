#pragma once

#include <memory>
#include <span>

#include "collectives/nccl/work.h"

// GPU memory and copies, apart from any communicator. Any thread may call these. They throw Failure.
namespace roundel::collectives::nccl {

/// One of the program's streams.
struct Stream {
  int gpu = 0;
  void* handle = nullptr;

  auto operator<=>(const Stream&) const = default;
};

struct Copy {
  std::byte* to;
  const std::byte* from;
  size_t bytes;
};

struct MemoryInfo {
  size_t free = 0;
  size_t total = 0;
};

[[nodiscard]] MemoryInfo memory_info(int gpu);

/// The GPU that has this memory. It opens no context.
[[nodiscard]] int gpu_of(const void* memory);

/// If there is no room, the error reads "... for <purpose>". Freeing it waits for the whole GPU.
/// It also loads Roundel's kernel, whose first launch could otherwise wait for a running collective.
[[nodiscard]] std::shared_ptr<std::byte> allocate(int gpu, size_t bytes, const char* purpose);

/// Keeps the host's memory page-locked while the result lives, so that copies of it do not block.
/// A host that refuses this is worth only a warning.
[[nodiscard]] std::shared_ptr<void> pin(int gpu, std::span<std::byte> memory);

/// Puts the copies on the stream, and returns the point after them. `within_gpu` says that both ends of each
/// are on the stream's GPU: they are then batched into kernels.
[[nodiscard]] SharedEvent enqueue_copies(Stream stream, std::span<const Copy> copies, bool within_gpu);

/// Either end may be anywhere. It waits for none of the program's streams.
void copy_and_wait(int gpu, Copy copy);

void synchronize(Stream stream);

}  // namespace roundel::collectives::nccl
