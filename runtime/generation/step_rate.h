#pragma once

#include <algorithm>
#include <atomic>
#include <cmath>

#include "runtime/engine/operation.h"

namespace roundel::runtime {

/// Steps a second, over about the last ten seconds. One thread adds, and any may read.
class StepRate {
 public:
  void add(Clock::time_point begin, Clock::time_point end) {
    constexpr double kMemorySeconds = 10;
    const double seconds = Seconds(end - begin).count();
    const double weight = std::exp(-seconds / kMemorySeconds);
    steps_ = steps_ * weight + 1;
    seconds_ = seconds_ * weight + seconds;
    mean_seconds_.store(seconds_ / steps_, std::memory_order_relaxed);
    last_end_.store(end, std::memory_order_relaxed);
  }

  /// It falls while a step is long overdue. 0 before the first.
  [[nodiscard]] double read() const {
    const double mean = mean_seconds_.load(std::memory_order_relaxed);
    const double since = Seconds(Clock::now() - last_end_.load(std::memory_order_relaxed)).count();
    return mean == 0 ? 0 : 1 / (since > std::max(2 * mean, 1.0) ? since : mean);
  }

 private:
  using Seconds = std::chrono::duration<double>;

  double steps_ = 0;  ///< Each counts for less as it ages, like in the next.
  double seconds_ = 0;
  std::atomic<double> mean_seconds_ = 0;
  std::atomic<Clock::time_point> last_end_;
};

}  // namespace roundel::runtime
