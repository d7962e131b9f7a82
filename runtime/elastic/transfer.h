#pragma once

#include "runtime/elastic/snapshot_pool.h"
#include "runtime/worker.h"

namespace roundel::runtime {

/// The part of a sync that moves data: it makes the new generation's communicators, and takes one rank's
/// snapshot to the ranks that lack it. Its calls are collective, and throw Failure.
class Transfer {
 public:
  /// What a rank needs of the source's snapshot.
  enum class Need : uint8_t { kNothing, kAll, kDifferences };

  /// Keeps the references.
  Transfer(Worker& worker, SnapshotPool& pool) : worker_(worker), pool_(pool) {}

  /// Call before run(). `gpu` is that of this rank's tracked tensors, or negative.
  void prepare(Need need, int gpu, int source = 0);
  [[nodiscard]] bool any_differs() const { return any_differs_; }

  /// `snapshot` is what the source sends, a spare one on a receiver, and not used elsewhere. The other two
  /// describe the source's, as in SnapshotPool::Need. On return a receiver can trust what it has got.
  void run(Snapshot& snapshot, size_t gpu_bytes, bool has_trained);

  /// What NCCL has taken since the last call.
  [[nodiscard]] std::chrono::milliseconds take_nccl_time();

 private:
  void connect(Engine& engine);
  void send_gpu_buffer(Engine& engine, const Buffer* buffer, size_t bytes);

  Worker& worker_;
  SnapshotPool& pool_;
  /// GPU tensors travel through it in pieces. It is kept, since the GPU may be full at the next change.
  Buffer staging_;

  // Of the sync under way.
  ProcessSets::Ranks receivers_;
  int source_ = 0;
  int gpu_ = GpuPart::kNone;
  bool uses_nccl_ = false;
  bool any_differs_ = false;
};

}  // namespace roundel::runtime
