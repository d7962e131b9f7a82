#pragma once

#include <deque>
#include <memory>

#include "runtime/generation/activity.h"

namespace roundel::runtime {

/// Remembers operations that have finished at their launch until the GPU is done with them, so that a kernel
/// which hangs shows as a stall. It has no lock.
class LaunchedRuns {
 public:
  void add(std::vector<Activity::Wait> waits, std::weak_ptr<const void> running) {
    forget_done();
    for (Activity::Wait& wait : waits) wait.since = {};
    runs_.push_back({std::move(running), std::move(waits)});
  }

  /// The operations of the oldest run. Their ages count from the first call that sees them.
  [[nodiscard]] std::vector<Activity::Wait> observe(Clock::time_point now) {
    forget_done();
    if (runs_.empty()) return {};
    for (Activity::Wait& wait : runs_.front().waits) {
      if (wait.since == Clock::time_point()) wait.since = now;
    }
    return runs_.front().waits;
  }

 private:
  struct Run {
    std::weak_ptr<const void> running;
    std::vector<Activity::Wait> waits;
  };

  void forget_done() {
    while (!runs_.empty() && runs_.front().running.expired()) runs_.pop_front();
  }

  std::deque<Run> runs_;
};

}  // namespace roundel::runtime
