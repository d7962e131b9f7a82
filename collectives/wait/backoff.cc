#include "collectives/wait/backoff.h"

#include <sched.h>
#include <sys/resource.h>

#include <atomic>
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
// Reading the clock costs as much as a short wait does.
constexpr uint32_t kPausesPerClockRead = 32;

/// A rank that is bound to a core counts as crowded, though the others may all have their own.
class Preemptions {
 public:
  [[nodiscard]] bool are_recent(Clock::time_point now) {
    if (now - counted_at_ > 1ms) {
      rusage usage{};
      ::getrusage(RUSAGE_THREAD, &usage);
      // Some sandboxes count nothing.
      if (std::exchange(count_, usage.ru_nivcsw) != usage.ru_nivcsw || count_ == 0) seen_at_ = now;
      counted_at_ = now;
    }
    return now - seen_at_ < Rivals::kCalm;
  }

 private:
  int64_t count_ = 0;
  Clock::time_point counted_at_;
  Clock::time_point seen_at_;
};

struct ThreadState {
  bool is_background = false;
  Rivals rivals;
  SpinRecord spins;
  Preemptions preemptions;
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
  if (phase_ == Phase::kSleep || !(crowded_ || own.is_background || own.rivals.are_suspected())) return;

  const Clock::time_point now = Clock::now();
  own.rivals.note_wait(now);
  if (own.rivals.are_suspected()) {
    phase_ = !own.is_background && own.spins.should_spin() ? Phase::kSpinBesideRivals : Phase::kSleep;
    phase_end_ = now + kSpinTimeBesideRivals;
  } else if (own.is_background || (crowded_ && own.preemptions.are_recent(now))) {
    phase_ = Phase::kYield;
    phase_end_ = now + kSharedCoreYieldTime;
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
  Rivals& rivals = thread_state.rivals;
  rivals.note_yield(began, ended);
  if (ended >= phase_end_ || rivals.are_suspected()) phase_ = Phase::kSleep;
}

}  // namespace roundel::collectives
