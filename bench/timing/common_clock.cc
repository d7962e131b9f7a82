#include "common_clock.h"

#include <sched.h>

#include <algorithm>

#include "shared_memory.h"

namespace timing {
namespace {

// Long enough for every rank to have seen the last one arrive.
constexpr std::chrono::microseconds kStartAfter{2};
constexpr int kPollsBeforeYield = 1000;

}  // namespace

CommonClock::CommonClock(Backend& backend)
    : rank_(backend.rank()),
      memory_(share_memory(backend, backend.size() * sizeof(Slot))),
      slots_(static_cast<Slot*>(memory_.get()), backend.size()) {}

Clock::time_point CommonClock::start_together() {
  const Clock::time_point start = latest(Clock::now()) + kStartAfter;
  while (Clock::now() < start) {
  }
  return start;
}

Clock::time_point CommonClock::latest(Clock::time_point own) {
  const size_t parity = ++round_ % 2;
  slots_[rank_].times[parity] = own;
  slots_[rank_].round.store(round_, std::memory_order_release);
  for (const Slot& slot : slots_) {
    for (int64_t polls = 0; slot.round.load(std::memory_order_acquire) < round_; ++polls) {
      if (polls >= kPollsBeforeYield) sched_yield();  // That rank may need this very core.
    }
    own = std::max(own, slot.times[parity]);
  }
  return own;
}

}  // namespace timing
