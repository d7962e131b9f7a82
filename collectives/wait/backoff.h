#pragma once

#include <chrono>
#include <cstdint>

namespace roundel::collectives {

/// Paces one wait: spin briefly, then offer the core to others, then tell the caller to sleep. A thread
/// leaves out the stages that have lately cost it more than they saved: see history.h.
class Backoff {
 public:
  enum class Policy : uint8_t {
    kAdaptive,
    kPassive,  ///< Every wait sleeps at once.
  };

  /// `crowded`: ranks may outnumber cores, so the awaited rank may need this very core.
  explicit Backoff(bool crowded) : crowded_(crowded) {}

  /// Lets a moment pass. Returns false, at once, when the wait has grown long enough to sleep.
  [[nodiscard]] bool pause();

  /// Call when there was progress.
  void reset() { phase_ = Phase::kStart; }

  /// Before the first pause: the awaited rank cannot get on while this one runs.
  void expect_peer_on_this_core() { peer_is_here_ = true; }

  /// Marks the calling thread as one that shares its core with the program's own work: it never spins, and
  /// sleeps sooner.
  static void mark_background_thread();

  /// For all threads of the process.
  static void set_policy(Policy policy);

 private:
  enum class Phase : uint8_t { kStart, kSpin, kSpinBesideRivals, kYield, kSleep };

  void start();
  void spin();
  void spin_beside_rivals();
  void yield();

  bool crowded_;
  bool peer_is_here_ = false;
  Phase phase_ = Phase::kStart;
  uint32_t pauses_ = 0;
  std::chrono::steady_clock::time_point phase_end_;
};

}  // namespace roundel::collectives
