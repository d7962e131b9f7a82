#pragma once

#include <algorithm>
#include <chrono>
#include <utility>

// What one thread has learnt from its waits. The caller reads the clock.
namespace roundel::collectives {

/// Whether busy threads compete for the core. A yield gives such a rival a whole time slice, while a thread
/// that has slept gets the core back as soon as it is woken.
class Rivals {
 public:
  using Clock = std::chrono::steady_clock;

  /// Longer than a rank works between two waits of an operation, and shorter than a time slice.
  static constexpr std::chrono::microseconds kStall{500};
  /// Rivals would have taken several slices in this time.
  static constexpr std::chrono::milliseconds kCalm{10};
  /// Finding out whether they are still there costs a slice, so about 2% of this.
  static constexpr std::chrono::milliseconds kLongestHold{256};

  /// Call if ranks may share the core. They do about as much work as this thread has just done, so yields
  /// that take as long prove nothing.
  void note_work(Clock::duration work) { excused_ = std::min<Clock::duration>(excused_ + 2 * work, kCalm); }

  void note_yield(Clock::time_point began, Clock::time_point ended) {
    if (ended - began <= kStall) return;
    excused_ -= ended - began;
    if (excused_.count() >= 0) return;
    excused_ = {};
    // One stall may be the kernel's own work. Only those that keep coming are believed for long.
    const bool recurs = began - until_ < 3 * kCalm;
    hold_ = std::min<Clock::duration>(recurs ? 8 * hold_ : ended - began, kLongestHold);
    until_ = ended + hold_;
    last_wait_ = last_stall_ = ended;
    are_suspected_ = true;
  }

  /// Call at the start of each wait, at least while are_suspected().
  void note_wait(Clock::time_point now) {
    if (!are_suspected_) return;
    if (now - std::exchange(last_wait_, now) > kStall) last_stall_ = now;
    if (now - last_stall_ >= kCalm) until_ = now;
    are_suspected_ = now < until_;
  }

  [[nodiscard]] bool are_suspected() const { return are_suspected_; }

 private:
  bool are_suspected_ = false;
  Clock::duration excused_{};
  Clock::duration hold_{};
  Clock::time_point until_;
  Clock::time_point last_wait_;
  Clock::time_point last_stall_;
};

/// Whether spinning pays. It does not while the awaited rank is off its core, or needs this one: after each
/// spin in vain, exponentially more waits go without.
class SpinRecord {
 public:
  static constexpr int kMostSkips = 255;

  /// Call once for each wait. A spin has succeeded unless note_failure() follows.
  [[nodiscard]] bool should_spin() {
    if (is_spinning_) penalty_ -= (penalty_ + 7) / 8;
    is_spinning_ = skips_ == 0;
    if (!is_spinning_) --skips_;
    return is_spinning_;
  }

  void note_failure() {
    is_spinning_ = false;
    skips_ = std::exchange(penalty_, std::min(2 * penalty_ + 1, kMostSkips));
  }

 private:
  bool is_spinning_ = false;
  int penalty_ = 0;  ///< The skips after the next failure.
  int skips_ = 0;
};

}  // namespace roundel::collectives
