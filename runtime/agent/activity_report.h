#pragma once

#include <functional>

#include "runtime/agent/connection.h"
#include "runtime/generation/activity.h"

namespace roundel::runtime {

/// Tells the agent what this worker waits for, so that the launcher can report a stall once, for the whole
/// job. One thread at a time.
class ActivityReporter {
 public:
  static constexpr std::chrono::milliseconds kInterval{500};

  using Observe = std::function<Activity()>;
  /// `send` is given the body of a message.
  ActivityReporter(Observe observe, std::vector<std::string> variables,
                   std::function<void(Roundel__Wire__Activity&)> send);

  /// For the constructor. Only the program's own thread may read the environment.
  [[nodiscard]] static std::vector<std::string> read_variables();

  /// Call every kInterval. Reports if a long wait has begun, ended or timed out. The launcher then finds
  /// the ranks at fault. If it has had its time for that, this returns the operation's title.
  [[nodiscard]] std::string look();

  void answer(uint64_t inquiry) { report(observe(), inquiry); }

 private:
  [[nodiscard]] Activity observe();
  void report(Activity activity, uint64_t inquiry);

  Observe observe_;
  std::vector<std::string> variables_;
  std::function<void(Roundel__Wire__Activity&)> send_;
  Clock::time_point reported_;  ///< When the long wait that the launcher knows of began; zero for none.
  bool reported_destruction_ = false;
  Clock::time_point timed_out_at_;  ///< Zero unless a wait is past its timeout.

  // As of the last observation.
  Clock::time_point observed_at_ = Clock::now();
  std::chrono::nanoseconds blocked_{};
  uint64_t bytes_of_sets_ = 0;
  uint64_t bytes_ = 0;         ///< With those of the sets that have been removed.
  double recent_seconds_ = 0;  ///< Each second counts for less as it ages, like in the next.
  double recent_blocked_seconds_ = 0;
};

}  // namespace roundel::runtime
