#pragma once

#include <deque>

#include "runtime/elastic/checkpointer.h"

namespace roundel::runtime {

/// A worker's snapshots. It decides which one is filled next, and whether GPU tensors stay on the GPU in it.
/// It never touches the memory of the newest commit, or of a checkpoint on its way to the disk.
class SnapshotPool {
 public:
  /// What a snapshot must hold of GPU tensors.
  struct Need {
    size_t bytes = 0;
    int gpu = -1;  ///< Negative if this worker has none.
    /// Training has run, here or where the state comes from. Before that, free memory says nothing of the
    /// room.
    bool has_trained = false;
  };

  /// Reads ROUNDEL_COMMIT_MEMORY, and throws Failure for a bad value. Keeps the reference.
  explicit SnapshotPool(const Checkpointer& checkpointer);

  /// Holds the worker's newest commit. Null if there is none, and while it is being overwritten.
  Snapshot* current = nullptr;

  /// A snapshot that may be overwritten: never the current one.
  [[nodiscard]] Snapshot& spare();
  /// The snapshot to save the next commit into, with a GPU buffer for `need`. It may be the current one, so
  /// write to it only after the vote.
  [[nodiscard]] Snapshot& for_commit(const Need& need);
  /// Gives a spare one its GPU buffer.
  void provide(Snapshot& snapshot, const Need& need);

  /// An empty snapshot for a commit in place. All copies are freed, and there is no current one.
  [[nodiscard]] Snapshot& without_copies();
  /// Replaces a current snapshot that is in place with a copy.
  void copy_current();

  /// Frees the GPU buffers that later commits will not use. A worker that writes checkpoints alternates.
  void trim(bool writes_checkpoints);

 private:
  enum class Choice : uint8_t { kAuto, kGpu, kHost };

  [[nodiscard]] bool belongs_on_device(const Need& need);
  /// An idle one that has such a GPU buffer, the current one first; or null.
  [[nodiscard]] Snapshot* find(size_t bytes, Buffer::Kind kind);

  const Checkpointer& checkpointer_;
  Choice choice_ = Choice::kAuto;
  std::deque<Snapshot> snapshots_;
  /// What the GPU has had no room for stays off it: a cache that has been emptied will grow again.
  size_t refused_bytes_ = SIZE_MAX;
};

}  // namespace roundel::runtime
