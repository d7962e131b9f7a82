#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <string>

#include "collectives/wait/alarm.h"
#include "common/failure.h"
#include "runtime/generation/topology.h"

namespace roundel::runtime {

/// Records whether this worker's generation has ended, and the first cause. Report every failure here, and
/// get the error for an operation from failure_of(). Any thread may call anything.
///
/// After a peer's orderly departure, operations in which every rank has done its part still finish. Any other
/// end raises the alarm, which interrupts them.
class AbortState {
 public:
  // As Leave of proto/worker.proto.
  enum class Cause : uint8_t { kChoice, kConsequence, kFault, kOwnFault, kFatal };
  struct Departure {
    Cause cause = Cause::kChoice;
    std::string reason{};
    std::optional<int> peer{};
  };

  struct Hooks {
    /// Called at each end, with no lock held.
    std::function<void()> wind_down;
    /// Says that this worker takes no further part. Only before_gpu_abort() calls it a second time.
    std::function<void(const Departure&)> leave;
  };

  AbortState(const Topology& topology, Hooks hooks);

  [[nodiscard]] bool ended() const { return ended_.load(); }
  [[nodiscard]] collectives::Alarm& alarm() { return alarm_; }

  // The three ends. Each runs wind_down, so the caller holds no lock that it needs.

  /// The agent says that a rank is gone.
  void on_departure(int rank, const std::string& reason, bool orderly);
  /// This worker cannot go on. `reason` is a whole clause that names it, since its peers are told too.
  void on_fault(const std::string& reason, Cause cause = Cause::kFault, std::optional<int> peer = {});
  void on_shutdown();

  /// Whether this worker's last error was another rank's, in a generation that goes on. Its exit is then a
  /// consequence.
  void set_error_was_anothers(bool was) { error_was_anothers_.store(was, std::memory_order_relaxed); }

  /// Call, once the generation has ended, before aborting GPU work. If it ended in good order, peers still
  /// trust their results, and must now stop doing so.
  void before_gpu_abort();

  /// Call in a handler for whatever a collective threw. Returns once the generation has ended.
  void on_current_exception();

  /// What `action` fails with, once the generation has ended.
  [[nodiscard]] Failure describe(const std::string& action, bool join_would_help = false) const;
  /// The same, and from then on this worker's exit counts as a consequence of that end.
  [[nodiscard]] Failure failure_of(const std::string& action, bool join_would_help = false);

 private:
  void end(const std::string& reason, bool orderly);
  void leave(const Departure& departure);
  void on_broken_link(const collectives::Interrupted& interrupted);

  const Topology& topology_;
  Hooks hooks_;
  collectives::Alarm alarm_;
  std::atomic<bool> ended_ = false;
  std::atomic<bool> left_ = false;
  std::atomic<bool> error_was_anothers_ = false;
  std::atomic<bool> lacks_gpu_memory_ = false;  ///< That has ended it, so rejoining would not help.
  std::mutex mutex_;
  std::condition_variable has_ended_;
  // Written once, before `ended_`.
  std::string reason_;
  bool orderly_ = false;
};

}  // namespace roundel::runtime
