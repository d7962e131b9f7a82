#include "collectives/wait/history.h"

#include <catch2/catch.hpp>

#include "collectives/wait/backoff.h"

namespace roundel::tests {
namespace {

using namespace std::chrono_literals;
using collectives::Backoff;
using collectives::Rivals;
using collectives::SpinRecord;

/// A thread on a simulated clock.
struct Waiter {
  /// Waits every `gap`. Each yield takes `yield`, and the time that they took is returned.
  std::chrono::microseconds run(std::chrono::microseconds length, std::chrono::microseconds gap,
                                std::chrono::microseconds yield) {
    std::chrono::microseconds yielded{};
    for (const auto end = now + length; now < end; now += gap) {
      rivals.note_wait(now);
      if (rivals.are_suspected()) continue;
      rivals.note_yield(now, now + yield);
      now += yield;
      yielded += yield;
    }
    return yielded;
  }

  Rivals rivals;
  Rivals::Clock::time_point now{1h};
};

TEST_CASE("yields that each cost a time slice take under 2% of the time") {
  CHECK(Waiter().run(10s, 1ms, 4ms) < 200ms);
}

TEST_CASE("quick yields go on, and one stall stops them only for as long as it took") {
  Waiter waiter;
  CHECK(waiter.run(10ms, 50us, 50us) == 5ms);
  waiter.run(1us, 0us, 2ms);
  CHECK(waiter.run(2ms, 50us, 50us) == 0ms);
  CHECK(waiter.run(10ms, 50us, 50us) == 5ms);
}

TEST_CASE("long yields are put down to other ranks only after work of about their length") {
  Waiter waiter;
  for (int step = 0; step < 100; ++step) {
    waiter.rivals.note_work(3ms);
    REQUIRE(waiter.run(1us, 0us, 4ms) == 4ms);
  }
  waiter.rivals.note_work(1s);
  waiter.run(12ms, 0us, 4ms);
  CHECK(waiter.rivals.are_suspected());
}

TEST_CASE("yields resume after the rivals have gone, and soon if waits are frequent") {
  Waiter waiter;
  waiter.run(50ms, 1ms, 4ms);
  REQUIRE(waiter.rivals.are_suspected());
  const auto gap = GENERATE(20us, 2000us);
  waiter.run(gap < Rivals::kStall ? Rivals::kCalm + 1ms : Rivals::kLongestHold, gap, 1us);
  CHECK(!waiter.rivals.are_suspected());
}

TEST_CASE("spins that fail become rare, and all waits spin again once one succeeds") {
  SpinRecord record;
  const auto spins_in = [&](int waits, bool fail) {
    int spins = 0;
    for (int wait = 0; wait < waits; ++wait) {
      if (!record.should_spin()) continue;
      ++spins;
      if (fail) record.note_failure();
    }
    return spins;
  };
  CHECK(spins_in(10'000, true) < 50);
  spins_in(SpinRecord::kMostSkips, false);
  CHECK(spins_in(100, false) == 100);
  CHECK(spins_in(1, true) + spins_in(100, false) == 101);
}

TEST_CASE("every wait comes to sleep, and a passive one does at once") {
  Backoff backoff(GENERATE(false, true));
  while (backoff.pause()) {
  }
  CHECK(!backoff.pause());
  backoff.reset();
  Backoff::set_policy(Backoff::Policy::kPassive);
  CHECK(!backoff.pause());
  Backoff::set_policy(Backoff::Policy::kAdaptive);
}

}  // namespace
}  // namespace roundel::tests
