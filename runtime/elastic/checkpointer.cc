#include "runtime/elastic/checkpointer.h"

#include <cstdio>
#include <utility>

#include "common/quiet_thread.h"
#include "runtime/elastic/checkpoint_file.h"
#include "runtime/support/environment.h"

namespace roundel::runtime {

Checkpointer::Checkpointer()
    : folder_(variable("ROUNDEL_CHECKPOINT_DIR")),
      interval_(std::min<uint64_t>(number_variable("ROUNDEL_CHECKPOINT_INTERVAL", 60), UINT32_MAX)) {
  if (!folder_.empty()) folder_ = std::filesystem::absolute(folder_);
}

std::optional<uint64_t> Checkpointer::resume(Snapshot& snapshot) {
  await();
  if (!folder_.empty()) known_whole_ = read_newest_checkpoint(folder_, snapshot);
  return known_whole_;
}

// The first is due at once, so that a folder which cannot be written shows early.
void Checkpointer::write_if_due(const Snapshot& snapshot, uint64_t sequence) {
  if (folder_.empty() || writing_.load() != nullptr || Clock::now() < due_) return;
  await();
  due_ = Clock::now() + interval_;
  writing_.store(&snapshot);
  try {
    thread_ = start_quiet_thread("roundel-disk", [this, &snapshot, sequence] {
      write(snapshot, sequence);
      writing_.store(nullptr);
    });
  } catch (const std::system_error&) {
    writing_.store(nullptr);
    write(snapshot, sequence);
  }
}

void Checkpointer::finish(const Snapshot& snapshot, uint64_t sequence) {
  await();
  if (!folder_.empty()) write(snapshot, sequence);
}

void Checkpointer::write(const Snapshot& snapshot, uint64_t sequence) {
  if (known_whole_ == sequence) return;
  try {
    write_checkpoint(folder_, sequence, snapshot, known_whole_);
    known_whole_ = sequence;
    has_warned_ = false;
  } catch (const std::exception& error) {
    if (!std::exchange(has_warned_, true))
      std::fprintf(stderr, "roundel: %s; training goes on, and the older checkpoints stay\n", error.what());
  }
}

void Checkpointer::await() {
  if (thread_.joinable()) thread_.join();
}

}  // namespace roundel::runtime
