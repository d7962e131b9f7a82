#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <span>

#include "backend.h"

namespace timing {

using Clock = std::chrono::steady_clock;

/// Starts all ranks at one instant, and finds when the last has finished. It uses no library, since a
/// library's own barrier lets some ranks go before others, and which and by how much differs between
/// libraries.
///
/// The ranks must be on one machine, so that they read one clock. All must make the same calls.
class CommonClock {
 public:
  explicit CommonClock(Backend& backend);

  /// Returns at the same instant on every rank that has a core, and gives that instant.
  [[nodiscard]] Clock::time_point start_together();
  /// The latest of the ranks' times.
  [[nodiscard]] Clock::time_point latest(Clock::time_point own);

 private:
  struct alignas(128) Slot {
    std::atomic<uint64_t> round;
    std::array<Clock::time_point, 2> times;  // By the round's parity, since a rank may be one round ahead.
  };

  int rank_;
  std::shared_ptr<void> memory_;
  std::span<Slot> slots_;
  uint64_t round_ = 0;
};

}  // namespace timing
