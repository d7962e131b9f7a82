#include "collectives/wait/backoff.h"

#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <ctime>
#include <utility>

#include "collectives/wait/history.h"

namespace roundel::collectives {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kSpinTime = 20us;
// Long enough for a peer to wake up and answer. With less, two ranks that have both slept go on doing so.
constexpr auto kSpinTimeBesideRivals = 40us;
constexpr auto kYieldTime = 1ms;
// Where others need the core. The kernel may share its time between sessions first, and each worker leads its
// own, so a yield often hands nothing over.
constexpr auto kSharedCoreYieldTime = 100us;
// A few yields. If they have not handed the core to the peer, only sleeping will.
constexpr auto kPeerYieldTime = 5us;
// Reading the clock costs as much as a short wait does.
constexpr uint32_t kPausesPerClockRead = 32;

/// Corrects `crowded`, which is a guess. A rank that is bound to a core counts as crowded though the others
/// may all have their own, and ranks in separate containers do not know of each other.
class Preemptions {
 public:
  /// Returns whether it was time to count again.
  bool update(Clock::time_point now) {
    if (now - counted_at_ < 1ms) return false;
    rusage usage{};
    ::getrusage(RUSAGE_THREAD, &usage);
    const int64_t added = usage.ru_nivcsw - std::exchange(count_, usage.ru_nivcsw);
    // Some sandboxes count nothing.
    if (added != 0 || count_ == 0) seen_at_ = now;
    are_recent_ = now - seen_at_ < Rivals::kCalm;
    // More than one in a time slice: yields hand the core to threads that soon yield it back.
    are_frequent_ = are_frequent_ ? added != 0 : added >= 4 && added * Rivals::kStall > now - counted_at_;
    counted_at_ = now;
    return true;
  }

  [[nodiscard]] bool are_recent() const { return are_recent_; }
  [[nodiscard]] bool are_frequent() const { return are_frequent_; }

 private:
  int64_t count_ = 0;
  bool are_recent_ = false;
  bool are_frequent_ = false;
  Clock::time_point counted_at_;
  Clock::time_point seen_at_;
};

/// Measures the long stretches of work between a thread's waits.
class WorkTimer {
 public:
  void note_waiting(Clock::time_point now) { waited_at_ = now; }
  void note_sleep() { cpu_time_ = cpu_time(); }

  /// At the start of a wait. It is 0 for a short stretch, which is not worth a system call.
  [[nodiscard]] Clock::duration stop(Clock::time_point now) {
    const Clock::duration gap = now - std::exchange(waited_at_, now);
    if (gap < Rivals::kStall / 2) return {};
    const Clock::duration before = std::exchange(cpu_time_, cpu_time());
    return std::min(gap, cpu_time_ - before);
  }

 private:
  [[nodiscard]] static Clock::duration cpu_time() {
    timespec time{};
    ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  }

  Clock::time_point waited_at_;
  Clock::duration cpu_time_{};
};

struct ThreadState {
  bool is_background = false;
  Rivals rivals;
  SpinRecord spins;
  Preemptions preemptions;
  WorkTimer work;
};

thread_local ThreadState thread_state;
std::atomic<Backoff::Policy> wait_policy = Backoff::Policy::kAdaptive;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

void Backoff::mark_background_thread() { thread_state.is_background = true; }

void Backoff::set_policy(Policy policy) { wait_policy.store(policy, std::memory_order_relaxed); }

bool Backoff::pause() {
  if (phase_ == Phase::kStart) start();
  switch (phase_) {
    case Phase::kSpin: spin(); return true;
    case Phase::kSpinBesideRivals: spin_beside_rivals(); return true;
    case Phase::kYield: yield(); return true;
    default: return false;
  }
}

void Backoff::start() {
  phase_ = wait_policy.load(std::memory_order_relaxed) == Policy::kPassive ? Phase::kSleep : Phase::kSpin;
  pauses_ = 0;
  ThreadState& own = thread_state;
  const bool may_share = crowded_ || own.preemptions.are_frequent();
  if (phase_ == Phase::kSleep || !(may_share || own.is_background || own.rivals.are_suspected())) return;

  const Clock::time_point now = Clock::now();
  own.rivals.note_wait(now);
  if (own.rivals.are_suspected()) {
    phase_ = !own.is_background && !peer_is_here_ && own.spins.should_spin() ? Phase::kSpinBesideRivals
                                                                             : Phase::kSleep;
    phase_end_ = now + kSpinTimeBesideRivals;
    own.work.note_waiting(now);
    return;
  }
  if (may_share) {
    own.rivals.note_work(own.work.stop(now));
    // Ranks that yield to each other stay on one core, though another is idle. A wake-up moves them apart.
    if (own.preemptions.update(now) && !crowded_) {
      phase_ = Phase::kSleep;
      return;
    }
  }
  if (own.is_background || (may_share && own.preemptions.are_recent())) {
    phase_ = Phase::kYield;
    phase_end_ = now + (peer_is_here_ ? kPeerYieldTime : kSharedCoreYieldTime);
  }
}

void Backoff::spin() {
  relax();
  if (++pauses_ % kPausesPerClockRead != 0) return;
  const Clock::time_point now = Clock::now();
  if (pauses_ == kPausesPerClockRead) phase_end_ = now + kSpinTime;
  if (now < phase_end_) return;
  phase_ = Phase::kYield;
  phase_end_ = now + kYieldTime;
  thread_state.preemptions.update(now);
}

void Backoff::spin_beside_rivals() {
  relax();
  if (Clock::now() < phase_end_) return;
  thread_state.spins.note_failure();
  phase_ = Phase::kSleep;
}

void Backoff::yield() {
  const Clock::time_point began = Clock::now();
  ::sched_yield();
  const Clock::time_point ended = Clock::now();
  ThreadState& own = thread_state;
  own.rivals.note_yield(began, ended);
  own.work.note_waiting(ended);
  if (ended < phase_end_ && !own.rivals.are_suspected()) return;
  phase_ = Phase::kSleep;
  own.work.note_sleep();
}

}  // namespace roundel::collectives
