#include "launcher/membership/ring_order.h"
#include "tests/launcher/membership/script.h"

namespace roundel::launcher {
namespace {

using OnFailure = Policy::OnFailure;

/// Ranks 0 and 1 are on a, and rank 2 is on b. All hold commit 5.
struct Elastic : Script {
  explicit Elastic(Policy policy = {.on_failure = OnFailure::kReplace}) : Script(policy, seconds(5)) {
    start_and_form();
  }

  std::string rejoin(uint32_t rank, uint64_t counter, uint64_t sequence = 5,
                     Cause cause = Cause::kConsequence) {
    const std::string left = leave(rank, counter, cause);
    return left + on(event::Arrived{id(rank), {true, {{7, 1}, sequence}, 1}});
  }

  std::string tick(Duration time) {
    now += time;
    for (const uint32_t host : {0, 1}) on(event::Heard{host});
    return on(event::Tick{});
  }
};

struct Banning : Elastic {
  Banning() : Elastic({.on_failure = OnFailure::kBanHost}) {}
};

TEST_CASE_METHOD(Elastic, "the survivor with the newest commit becomes rank 0, and the change is one line") {
  CHECK(exit(0, 137) == "abort 1: rank 0");
  CHECK(rejoin(1, 1, 5).empty());
  CHECK(rejoin(2, 1, 6) == "form 7.2: 1/0 0/1");
  now += Duration(12);
  CHECK(
      on(event::Resumed{{7, 2}, 6, false, 9}) ==
      "\"rank 0 gave 137; going on with 2 workers from commit 6, 1 step lost, after 12 ms (9 ms for NCCL)\"");
}

TEST_CASE("when pods fall silent, the others go on only once the cluster's DNS has answered") {
  Elastic job({.on_failure = OnFailure::kReplace, .hosts_are_pods = true});
  const event::Listed both{{{0, "a", "", 2}, {1, "b", "", 1}}};
  job.on(both);
  job.pass(seconds(4));
  const bool is_cut_off = GENERATE(false, true);
  if (!is_cut_off) job.on(both);
  CHECK(job.pass(seconds(2)) == "drop 1; abort 1: rank 2");
  job.rejoin(0, 1);
  CHECK(job.rejoin(1, 1) == (is_cut_off ? "" : "form 7.2: 0/0 0/1"));
  if (!is_cut_off) return;
  CHECK(job.pass(seconds(15)).empty());
  if (GENERATE(false, true)) {
    CHECK(job.on(both) == "form 7.2: 0/0 0/1");
  } else {
    CHECK(job.pass(seconds(6)) == "step aside");
  }
}

TEST_CASE("a job that has gone on without silent pods is halted if DNS falls silent within a minute") {
  Elastic job({.on_failure = OnFailure::kReplace, .hosts_are_pods = true});
  const auto pass_with_dns = [&](int time) {
    for (; time > 0; --time) {
      job.on(event::Listed{{{0, "a", "", 2}, {1, "b", "", 1}}});
      job.pass(seconds(1));
    }
  };
  pass_with_dns(6);
  job.rejoin(0, 1);
  REQUIRE(job.rejoin(1, 1) == "form 7.2: 0/0 0/1");
  const bool is_soon = GENERATE(true, false);
  pass_with_dns(is_soon ? 30 : 70);
  CHECK(job.pass(seconds(21)) == (is_soon ? "abort 2: rank 0" : ""));
  if (!is_soon) return;
  job.rejoin(0, 2);
  CHECK(job.rejoin(1, 2).empty());
  CHECK(job.pass(seconds(20)) == "step aside");
}

TEST_CASE_METHOD(Elastic, "a replacement is not waited for, and is taken in at a commit") {
  exit(1, 1);
  CHECK(tick(Duration(100)) == "start");
  rejoin(0, 1);
  CHECK(rejoin(2, 1) == "form 7.2: 0/0 1/0");
  CHECK(arrive(1) == "change");
  CHECK(rejoin(0, 2, 9, Cause::kChoice) == "farewell 2: rank 0");
  CHECK(rejoin(2, 2, 9, Cause::kChoice) == "form 7.3: 0/0 0/1 1/0");
}

TEST_CASE_METHOD(Elastic,
                 "the job goes on without a dying worker, whose slot is used only once that is gone") {
  CHECK(on(event::Ended{.worker = id(2), .status = 137, .is_early = true}) == "abort 1: rank 2");
  rejoin(0, 1);
  CHECK(rejoin(1, 1) == "form 7.2: 0/0 0/1");
  CHECK(tick(seconds(1)).empty());
  CHECK(exit(2, 137).empty());
  CHECK(tick(Duration(40)) == "start");
}

TEST_CASE_METHOD(Elastic, "a late message of an earlier generation changes nothing") {
  exit(2, 137);
  rejoin(0, 1);
  REQUIRE(rejoin(1, 1) == "form 7.2: 0/0 0/1");
  CHECK(leave(0, 1, Cause::kFault).empty());
  CHECK(exit(2, 137).empty());
  CHECK(on(event::Resumed{{7, 1}, 5}).empty());
  CHECK(arrive(0).empty());
}

TEST_CASE_METHOD(Elastic, "a job whose only holders are gone fails, though a newcomer has been admitted") {
  exit(2, 137);
  tick(Duration(100));
  arrive(2);
  rejoin(0, 1);
  REQUIRE(rejoin(1, 1) == "form 7.2: 0/0 0/1 1/0");
  exit(0, 137);
  exit(1, 137);
  leave(2, 2, Cause::kConsequence);
  CHECK_THAT(arrive(2),
             Catch::Contains("no worker that holds the state is left") && Catch::Contains("stop SIGTERM"));
  CHECK(status() == 137);
}

TEST_CASE_METHOD(Elastic, "a failure in the last generation fails the job, whichever is heard of first") {
  exit(0, 3);
  CHECK(exit(1, 0) == "stop SIGTERM after report");
  CHECK(status() == 3);
}

TEST_CASE_METHOD(Elastic, "a draining host's exit with 0 does not end the job") {
  CHECK(on(event::HostDraining{1}) == "change");
  CHECK(exit(2, 0) == "farewell 1: rank 2");
  rejoin(0, 1);
  CHECK(rejoin(1, 1) == "form 7.2: 0/0 0/1");
  CHECK(tick(Duration(100)) == "release 1");
}

TEST_CASE_METHOD(Banning, "a ban takes the host's other workers out too, for good") {
  exit(0, 1);
  rejoin(1, 1);
  CHECK(rejoin(2, 1) == "dismiss 0/1; form 7.2: 1/0");
  CHECK(exit(1, 1).empty());
  CHECK(tick(Duration(100)) == "release 0");
  on(event::HostGone{0});
  CHECK(tick(seconds(100'000)).empty());
  CHECK(exit(2, 0) == "farewell 2: rank 0; finish");
  CHECK(status() == 0);
}

TEST_CASE("the last holder of the state is evicted only once it has written it, and the job resumes") {
  Elastic job({.on_failure = OnFailure::kReplace, .has_checkpoints = true});
  job.on(event::Resumed{{7, 1}, 0});
  job.exit(0, 137);
  job.exit(1, 137);
  REQUIRE(job.rejoin(2, 1) == "form 7.2: 1/0");
  CHECK_THAT(job.on(event::GpuFault{{1, 0}, "its GPU is lost"}),
             Catch::EndsWith("abort 2: rank 0; save 1/0"));
  CHECK_THAT(job.on(event::Saved{{1, 0}, 9, "", true}),
             Catch::Contains("kill 1/0") && Catch::Contains("resumes from its newest checkpoint"));
}

TEST_CASE_METHOD(Elastic, "an exit with 0 in the middle of the elastic function ends every wait") {
  on(event::Training{id(0), event::Training::Phase::kBegun});
  CHECK(exit(0, 0) == "abort 1: rank 0");
}

TEST_CASE_METHOD(Elastic, "a hang whose culprit has ended is ended too") {
  REQUIRE(exit(0, 0) == "farewell 1: rank 0");
  CHECK_THAT(on(event::Stalled{.generation = {7, 1}, .culprits = {0}}), Catch::StartsWith("abort 1"));
}

TEST_CASE("after a takeover, a newcomer has time to start, but not for ever") {
  Script job({.on_failure = OnFailure::kReplace, .hang_timeout = seconds(5), .patience = seconds(60)});
  job.on(event::Inherited{8, {7, 1}, 1, {{0, 2}}, {{{0, 0}, 0, 1, 0}, {{0, 1}, 1, 2, std::nullopt}}});
  CHECK_THAT(job.pass(seconds(180)), !Catch::Contains("kill"));
  CHECK_THAT(job.pass(seconds(10)), Catch::Contains("kill 0/1"));
}

TEST_CASE_METHOD(Elastic, "when all hosts fall silent at once, nobody is dropped in haste") {
  std::string text;
  for (int second = 0; second < 30; ++second) {
    now += seconds(1);
    text += on(event::Tick{});
  }
  CHECK(text.empty());
  CHECK(pass(seconds(2)).empty());
  CHECK(pass(seconds(1)) == "drop 1; abort 1: rank 2");
}

TEST_CASE("the ring keeps hosts together, old ones first, and racks side by side") {
  const std::vector<RingCandidate> workers{{{3, 0}, 9, "left"},  {{0, 0}, 1, "left"},  {{1, 0}, 2, ""},
                                           {{2, 0}, 3, "right"}, {{2, 1}, 3, "right"}, {{4, 0}, 9, ""},
                                           {{0, 1}, 1, "left"}};
  CHECK(show(action::Form{{1, 1}, order_ring(workers, std::nullopt)}) ==
        "form 1.1: 0/0 0/1 3/0 1/0 2/0 2/1 4/0");
  CHECK(show(action::Form{{1, 1}, order_ring(workers, WorkerId{2, 1})}) ==
        "form 1.1: 2/1 2/0 0/0 0/1 3/0 1/0 4/0");
}

}  // namespace
}  // namespace roundel::launcher
