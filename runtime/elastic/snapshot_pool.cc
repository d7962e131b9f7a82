#include "runtime/elastic/snapshot_pool.h"

#include <utility>

#include "common/failure.h"
#include "runtime/support/environment.h"
#include "runtime/support/printable.h"

namespace roundel::runtime {

SnapshotPool::SnapshotPool(const Checkpointer& checkpointer) : checkpointer_(checkpointer) {
  const std::string choice = variable("ROUNDEL_COMMIT_MEMORY");
  if (choice == "gpu" || choice == "host") {
    choice_ = choice == "gpu" ? Choice::kGpu : Choice::kHost;
  } else if (!choice.empty() && choice != "auto") {
    refuse("ROUNDEL_COMMIT_MEMORY is ", in_quotes(choice), "; set it to auto, gpu or host");
  }
}

Snapshot& SnapshotPool::spare() {
  for (Snapshot& snapshot : snapshots_) {
    if (&snapshot != current && !checkpointer_.is_writing(snapshot)) return snapshot;
  }
  return snapshots_.emplace_back();
}

Snapshot* SnapshotPool::find(size_t bytes, Buffer::Kind kind) {
  Snapshot* found = nullptr;
  for (Snapshot& snapshot : snapshots_) {
    const bool fits = bytes == 0 || snapshot.gpu_buffer().holds(bytes, kind);
    if (fits && !checkpointer_.is_writing(snapshot) && (found == nullptr || &snapshot == current))
      found = &snapshot;
  }
  return found;
}

Snapshot& SnapshotPool::for_commit(const Need& need) {
  Snapshot* found = find(need.bytes, Buffer::Kind::kDevice);
  if (found == nullptr && need.bytes != 0 && !belongs_on_device(need))
    found = find(need.bytes, Buffer::Kind::kPinned);
  if (found == nullptr) provide(*(found = &spare()), need);
  return *found;
}

bool SnapshotPool::belongs_on_device(const Need& need) {
  if (choice_ != Choice::kAuto) return choice_ == Choice::kGpu;
  if (need.bytes >= refused_bytes_) return false;
  const auto [free, total] = collectives::nccl::memory_info(need.gpu);
  if (!need.has_trained && need.bytes > total / 100) return false;
  // A tenth stays free, for steps that take more than those so far.
  if (need.bytes + total / 10 > free) refused_bytes_ = need.bytes;
  return need.bytes < refused_bytes_;
}

void SnapshotPool::provide(Snapshot& snapshot, const Need& need) {
  using enum Buffer::Kind;
  Buffer& buffer = snapshot.gpu_buffer();
  if (need.bytes == 0 || buffer.holds(need.bytes, kDevice)) return;
  const Buffer::Kind kind = need.gpu < 0 ? kPageable : (belongs_on_device(need) ? kDevice : kPinned);
  if (!buffer.holds(need.bytes, kind)) buffer.allocate(need.bytes, kind, need.gpu);
}

Snapshot& SnapshotPool::without_copies() {
  for (Snapshot& snapshot : snapshots_) {
    if (&snapshot != current || !snapshot.is_in_place()) snapshot.clear();
  }
  return current != nullptr ? *std::exchange(current, nullptr) : spare();
}

void SnapshotPool::copy_current() {
  std::vector<Snapshot::Entry> entries = current->entries();
  for (Snapshot::Entry& entry : entries) {
    entry.gpu = -1;
    entry.live = nullptr;
  }
  Snapshot& copy = spare();
  copy.lay_out(std::move(entries));
  // The GPU needs its room for the model that is built next.
  copy.provide_on_host();
  for (size_t i = 0; i < copy.entries().size(); ++i)
    copy.copy(copy.entries()[i], *current, current->entries()[i]);
  current = &copy;
}

void SnapshotPool::trim(bool writes_checkpoints) {
  for (Snapshot& snapshot : snapshots_) {
    if (&snapshot == current || checkpointer_.is_writing(snapshot)) continue;
    Buffer& buffer = snapshot.gpu_buffer();
    const bool is_better = buffer.is_on_device() && !current->gpu_buffer().is_on_device();
    if (!buffer.holds(current->gpu_bytes()) || !(writes_checkpoints || is_better)) buffer.release();
  }
}

}  // namespace roundel::runtime
