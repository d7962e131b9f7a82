#include "launcher/membership/host_health.h"

#include <catch2/catch.hpp>

namespace roundel::launcher {
namespace {

using namespace std::chrono_literals;

/// Slot 1 of host 0, under a clock.
struct Health {
  explicit Health(std::optional<Policy::Cooldown> cooldown = {})
      : health({.on_failure = Policy::OnFailure::kReplace, .cooldown = cooldown}) {}

  /// Lets time pass until the condition holds, and returns how much.
  template <class Condition>
  Duration wait_until(Condition holds) {
    Duration waited{};
    for (; !holds() && waited < 100s; waited += 10ms) health.set_time(now += 10ms);
    return waited;
  }

  Duration fail_and_replace(std::optional<uint64_t> admitted_at = {}) {
    REQUIRE_FALSE(health.on_worker_failed(slot, admitted_at));
    const Duration waited = wait_until([this] { return health.may_start(slot); });
    health.on_worker_started(slot);
    return waited;
  }

  HostHealth health;
  WorkerId slot{0, 1};
  Time now;
};

TEST_CASE_METHOD(Health, "a slot's back-off grows fourfold, and the fifth strike decides") {
  for (const Duration expected : {100ms, 400ms, 1600ms, 6400ms}) CHECK(fail_and_replace() == expected);
  REQUIRE_FALSE(health.on_worker_failed(slot, 7));
  CHECK_FALSE(health.ban_if_struck_out(slot, "a"));
  CHECK_FALSE(health.may_start(slot));
  CHECK(health.may_start({0, 0}));

  SECTION("a worker that has made no commit gets it banned, until another machine takes the name") {
    health.on_generation_ended(7);
    CHECK(health.ban_if_struck_out(slot, "a"));
    CHECK(health.count_usable(0, 2) == 1);
    health.on_new_machine(0);
    CHECK(health.may_start(slot));
  }
  SECTION("one that has made one counts as the first strike") {
    health.on_generation_ended(8);
    CHECK(health.may_start(slot));
    CHECK(fail_and_replace() == 400ms);
  }
}

TEST_CASE_METHOD(Health, "a lost host is dialled after a back-off that doubles, until it is ready again") {
  const auto lose = [this] {
    health.on_lost(0);
    return wait_until([this] { return health.may_dial(0); });
  };
  for (const Duration expected : {1s, 2s, 4s, 8s, 16s, 30s, 30s}) CHECK(lose() == expected);
  health.on_ready(0);
  CHECK(lose() == 1s);
}

TEST_CASE("a ban with a cooldown lasts longer each time, up to its limit") {
  Health job(Policy::Cooldown{1s, 6s});
  const auto ban = [&] {
    job.health.ban(0, "a");
    return job.wait_until([&] { return !job.health.is_banned(0); });
  };
  for (const Duration least : {2s, 4s}) {
    const Duration length = ban();
    CHECK((length >= least && length <= least + 1s));
  }
  CHECK(ban() == 6s);
}

TEST_CASE_METHOD(Health,
                 "a worker is replaced when it alone reports a third error with no commit in between") {
  for (int error = 0; error < 2; ++error) CHECK_FALSE(health.on_error_reported(slot));
  health.on_generation_ended(1);
  for (int error = 0; error < 2; ++error) CHECK_FALSE(health.on_error_reported(slot));
  SECTION("alone") { CHECK(health.on_error_reported(slot)); }
  SECTION("among others") {
    CHECK_FALSE(health.on_error_reported({1, 0}));
    CHECK_FALSE(health.on_error_reported(slot));
  }
}

TEST_CASE_METHOD(Health, "recoveries with no new commit are bounded, unless each has lost another worker") {
  for (uint32_t host = 0; host < 50; ++host) {
    health.on_worker_lost({host, 0});
    REQUIRE_FALSE(health.on_recovery());
  }
  for (int recovery = 0; recovery < 10; ++recovery) {
    health.on_worker_lost({7, 0});
    REQUIRE_FALSE(health.on_recovery());
  }
  SECTION("with none") { CHECK(health.on_recovery()); }
  SECTION("with one") {
    health.on_generation_ended(1);
    CHECK_FALSE(health.on_recovery());
  }
}

}  // namespace
}  // namespace roundel::launcher
