#pragma once

#include <atomic>
#include <chrono>
#include <filesystem>
#include <optional>
#include <thread>

#include "runtime/elastic/snapshot.h"

namespace roundel::runtime {

/// Writes a commit to disk now and then, in the background. A failure is a warning. One thread at a time.
class Checkpointer {
 public:
  /// From the variables that the launcher's flags set. With no folder it does nothing. Throws Failure.
  Checkpointer();
  Checkpointer(const Checkpointer&) = delete;
  Checkpointer& operator=(const Checkpointer&) = delete;
  ~Checkpointer() { await(); }

  [[nodiscard]] bool is_on() const { return !folder_.empty(); }

  /// See read_newest_checkpoint().
  [[nodiscard]] std::optional<uint64_t> resume(Snapshot& snapshot);

  /// Begins to write it, if that is due and the last one is done. It must then stay as it is while
  /// is_writing().
  void write_if_due(const Snapshot& snapshot, uint64_t sequence);
  [[nodiscard]] bool is_writing(const Snapshot& snapshot) const { return writing_.load() == &snapshot; }

  /// Returns once this commit is on disk, or has failed to get there.
  void finish(const Snapshot& snapshot, uint64_t sequence);
  /// Returns once none is being written.
  void await();

 private:
  using Clock = std::chrono::steady_clock;

  void write(const Snapshot& snapshot, uint64_t sequence);

  std::filesystem::path folder_;
  std::chrono::seconds interval_;
  Clock::time_point due_;
  std::thread thread_;
  std::atomic<const Snapshot*> writing_ = nullptr;
  // The writing thread's, while there is one.
  std::optional<uint64_t> known_whole_;
  bool has_warned_ = false;
};

}  // namespace roundel::runtime
