#pragma once

#include <chrono>
#include <cstdint>

namespace roundel::collectives {

/// Paces one wait: spin briefly, then offer the core to others, then tell the caller to sleep.
class Backoff {
 public:
  /// `crowded`: ranks outnumber cores, so the awaited rank may need this very core. The wait then never
  /// spins, and sleeps sooner.
  explicit Backoff(bool crowded) : crowded_(crowded) {}

  /// Lets a moment pass. Returns false, at once, when the wait has grown long enough to sleep.
  [[nodiscard]] bool pause();

  /// Call when there was progress.
  void reset() {
    pauses_ = 0;
    phase_ = Phase::kSpin;
  }

  /// Marks the calling thread as one that shares its core with the program's own work: it never spins, and
  /// sleeps sooner.
  static void mark_background_thread();

 private:
  enum class Phase : uint8_t { kSpin, kYield, kSleep };

  bool crowded_;
  Phase phase_ = Phase::kSpin;
  uint32_t pauses_ = 0;
  std::chrono::steady_clock::time_point since_;
};

}  // namespace roundel::collectives
