#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "runtime/timeline/trace.h"
#include "runtime/timeline/trace_file.h"

namespace roundel::runtime {

/// Writes rounds to a Chrome trace, with Horovod's event names. Any thread may call anything.
class Timeline {
 public:
  /// The writer throws Failure if the file cannot be written. Other ranks remember it, in case they become
  /// that.
  void start(const std::string& path, bool mark_cycles);
  void stop();
  /// At the start of each generation. `appends`: an earlier writer of this job may have begun the file.
  void set_is_writer(bool is_writer, bool appends);

  [[nodiscard]] bool recording() const { return recording_.load(std::memory_order_relaxed); }

  /// If the file takes no more, says so on standard error and stops: a full disk must not end the job.
  void record(const Trace& trace);
  /// For a send or a receive that has just finished.
  void record_transfer(const Operation& operation);

 private:
  void open(const std::string& path, bool appends);
  void close();
  void flush();
  void give_up(const Failure& failure);
  /// Each tensor has a track, which the format calls a process.
  [[nodiscard]] int track_for(const std::string& name, bool recurs);
  void record_tensor(const Trace& trace, size_t position, size_t index);
  void add_event(int track, char type, std::string_view name, Clock::time_point time,
                 std::string_view more = {});

  std::atomic<bool> recording_ = false;
  std::mutex mutex_;  ///< Guards all below.
  std::optional<TraceFile> file_;
  std::string path_;  ///< Empty while it is stopped.
  bool is_writer_ = false;
  bool mark_cycles_ = false;
  Clock::time_point began_;
  std::unordered_map<std::string, int> tracks_;
  std::unordered_map<int, Clock::time_point> busy_until_;  ///< Of the tracks that recur.
  int last_track_ = 0;
};

}  // namespace roundel::runtime
