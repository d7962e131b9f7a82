#pragma once

#include <chrono>
#include <ctime>

namespace roundel::runtime {

/// Adds up the time in which at least one thread is blocked. Its owner's lock guards it.
///
/// It reads the coarse clock, which costs a small operation next to nothing. Most short waits then count as
/// zero and a few as a whole tick, which is right on average.
class BlockedTime {
 public:
  /// Blocked while it lives. The lock must be held at both ends.
  class Scope {
   public:
    explicit Scope(BlockedTime& time) : time_(time) {
      if (time_.threads_++ == 0) time_.since_ = now();
    }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() {
      if (--time_.threads_ == 0) time_.past_ += now() - time_.since_;
    }

   private:
    BlockedTime& time_;
  };

  [[nodiscard]] std::chrono::nanoseconds total() const {
    return threads_ == 0 ? past_ : past_ + now() - since_;
  }

 private:
  static std::chrono::nanoseconds now() {
    timespec time{};
    ::clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  }

  int threads_ = 0;
  std::chrono::nanoseconds since_{};
  std::chrono::nanoseconds past_{};
};

}  // namespace roundel::runtime
