#include "collectives/wait/backoff.h"

#include <sched.h>

namespace roundel::collectives {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kSpinTime = 20us;
constexpr auto kYieldTime = 1ms;
// Where others need the core. The kernel may share its time between sessions first, and each worker leads its
// own, so a yield often hands nothing over.
constexpr auto kSharedCoreYieldTime = 100us;
// Reading the clock costs as much as a short wait does.
constexpr uint32_t kPausesPerClockRead = 32;

thread_local bool is_background = false;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

void Backoff::mark_background_thread() { is_background = true; }

bool Backoff::pause() {
  const bool shares_core = crowded_ || is_background;
  if (phase_ == Phase::kSpin) {
    if (pauses_ == 0 && shares_core) {
      since_ = Clock::now();
      phase_ = Phase::kYield;
    } else {
      relax();
      if (++pauses_ == kPausesPerClockRead) {
        since_ = Clock::now();
      } else if (pauses_ % kPausesPerClockRead == 0 && Clock::now() - since_ > kSpinTime) {
        phase_ = Phase::kYield;
      }
      return true;
    }
  }
  if (phase_ == Phase::kSleep) return false;
  ::sched_yield();
  if (Clock::now() - since_ > (shares_core ? kSharedCoreYieldTime : kYieldTime)) phase_ = Phase::kSleep;
  return true;
}

}  // namespace roundel::collectives
