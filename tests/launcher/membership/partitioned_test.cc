#include "launcher/membership/kept_ranks.h"
#include "tests/launcher/membership/script.h"

namespace roundel::launcher {
namespace {

using Catch::Contains;

/// Ranks 0 and 1 are on a, and rank 2 is on b. Each holds its own part and that of the rank before.
struct Partitioned : Script {
  explicit Partitioned(bool has_checkpoints = true)
      : Script({.on_failure = Policy::OnFailure::kReplace, .has_checkpoints = has_checkpoints}, seconds(5)) {
    start_and_form();
    on(event::Resumed{{7, 1}, 0, false, 0, true});
  }

  std::string rejoin(uint32_t rank, uint64_t sequence = 5) {
    const std::string left = leave(rank, counter, Cause::kConsequence);
    const Commit commit{{7, counter}, sequence};
    return left + on(event::Arrived{id(rank),
                                    {true, commit, 1, Stage::kStateSync, true, {rank, (rank + 2) % 3}, 3}});
  }

  std::string saved(uint32_t rank, uint64_t sequence, std::vector<uint32_t> parts, uint64_t history = 1) {
    return on(event::Saved{id(rank), sequence, "", true, std::move(parts), 3, history});
  }

  std::string wait(int time) {
    std::string text;
    for (; time > 0; --time) text += on(event::Heard{1}) + pass(seconds(1));
    return text;
  }

  uint64_t counter = 1;
};

std::string show_all(const std::vector<WorkerId>& workers) {
  std::string text;
  for (const WorkerId id : workers) text += show(id) + ' ';
  return text;
}

TEST_CASE("a lost rank stays in its slot or on its host, and a lost host's ranks stay together") {
  const Ranks last{{0, {0, 0}}, {1, {0, 1}}, {2, {0, 2}}, {3, {1, 0}}, {4, {1, 1}}};
  const Ranks first_host{{0, {0, 0}}, {1, {0, 1}}, {2, {0, 2}}};
  CHECK(show_all(fill_lost_ranks(5, {{0, {0, 0}}, {3, {1, 0}}, {4, {1, 1}}}, last,
                                 {{0, 1}, {0, 3}, {2, 0}})) == "0/0 0/1 0/3 1/0 1/1 ");
  CHECK(show_all(fill_lost_ranks(5, first_host, last, {{2, 0}, {3, 0}, {3, 1}, {3, 2}, {4, 0}, {4, 1}})) ==
        "0/0 0/1 0/2 4/0 4/1 ");
  CHECK(show_all(fill_lost_ranks(5, {{3, {1, 0}}, {4, {1, 1}}}, last, {{2, 0}, {3, 0}, {3, 1}})) ==
        "3/0 3/1 2/0 1/0 1/1 ");
}

TEST_CASE("a newcomer takes rank 0, though no generation has resumed yet") {
  Script job({.on_failure = Policy::OnFailure::kReplace, .min_size = 3});
  job.start_and_form();
  job.exit(0, 137);
  job.on(event::Heard{1});
  REQUIRE(job.pass(seconds(1)) == "start");
  const event::Progress progress{.keeps_state = true, .keeps_ranks = true};
  for (const uint32_t rank : {2, 1}) {
    job.leave(rank, 1);
    job.on(event::Arrived{Script::id(rank), progress});
  }
  CHECK(job.on(event::Arrived{{0, 0}, progress}) == "form 7.2: 0/0 0/1 1/0");
}

TEST_CASE_METHOD(Partitioned, "a host that leaves with the only copy of a part stays once, with its ranks") {
  CHECK(on(event::HostCordoned{0}) == "change");
  rejoin(0);
  rejoin(1);
  CHECK(rejoin(2) == "form 7.2: 0/0(leaves) 0/1(leaves) 1/0; change");
}

TEST_CASE_METHOD(Partitioned, "a host whose parts have copies elsewhere leaves at once") {
  on(event::HostCordoned{1});
  rejoin(0);
  rejoin(1);
  CHECK(rejoin(2) == "dismiss 1/0; form 7.2: 0/0 0/1");
}

TEST_CASE_METHOD(Partitioned, "a commit is on disk once all parts of one history are") {
  const std::string ask_all = "save 0/0; save 0/1; save 1/0";
  REQUIRE(on(event::CheckpointRequested{}) == ask_all);
  CHECK((saved(0, 5, {0}) + saved(1, 6, {1})).empty());
  CHECK(saved(2, 6, {2}) == ask_all);
  CHECK((saved(0, 6, {0}, 2) + saved(1, 6, {1})).empty());
  CHECK(saved(2, 6, {2}) == ask_all);
  CHECK((saved(0, 6, {0}) + saved(1, 6, {1})).empty());
  CHECK(saved(2, 6, {2}) ==
        "\"the workers have written the checkpoint of commit 6\"; "
        "answer the workers have written the checkpoint of commit 6");
}

TEST_CASE_METHOD(Partitioned,
                 "a part that cannot be written is asked for again, and then said to be missing") {
  std::string last = on(event::Interrupted{SIGTERM});
  for (int round = 0; round < 4; ++round) {
    REQUIRE(last == "save last 0/0; save last 0/1; save last 1/0");
    saved(0, 5, {0});
    saved(2, 5, {2});
    last = on(event::Saved{id(1), 5, "the disk is full", true});
  }
  CHECK(last ==
        "\"the newest commit is not on disk: the part of rank 1 is missing from commit 5; rank 1 on a could "
        "not "
        "write it: the disk is full\"; stop SIGTERM");
}

TEST_CASE_METHOD(Partitioned, "ranks that end in good order are asked for nothing") {
  for (const uint32_t rank : {0, 1, 2}) {
    on(event::Saved{id(rank), 9, "", false, {rank}, 3, 1});
    CHECK(on(event::Closing{id(rank), 9}) == "release " + show(id(rank)));
  }
}

TEST_CASE_METHOD(Partitioned, "ranks that end after a loss without all parts on disk cause one line") {
  exit(0, 137);
  on(event::Saved{id(1), 9, "", false, {1}, 3, 1});
  CHECK(on(event::Closing{id(1), 9}) == "release 0/1; save 1/0");
  CHECK(on(event::Closing{id(2), 9}).empty());
  CHECK(saved(2, 9, {2}) ==
        "\"the newest commit is not on disk: the part of rank 0 is missing from commit 9; no worker holds "
        "more\"");
}

TEST_CASE("a survivor that does not rejoin is evicted at the deadline, unless a part would go with it") {
  Partitioned job(false);
  job.on(event::StallLimits{std::nullopt, seconds(1800), "the default of --hang-timeout", true});
  SECTION("the others hold every part") {
    job.rejoin(0);
    job.rejoin(1);
    CHECK_THAT(job.wait(20), !Contains("kill"));
    CHECK_THAT(job.wait(1), Contains("kill 1/0"));
  }
  SECTION("they do not") {
    job.exit(0, 137);
    job.rejoin(2);
    CHECK_THAT(job.wait(1800), !Contains("kill 0/1"));
    CHECK_THAT(job.wait(1),
               Contains("to rejoin, which is the default of --hang-timeout") && Contains("kill 0/1"));
  }
}

TEST_CASE_METHOD(Partitioned, "the second of two ranks that hang is killed only once the parts are written") {
  CHECK_THAT(on(event::Stalled{.generation = {7, 1}, .culprits = {0, 1}}),
             Contains("kill 0/0; save 0/1; save 1/0") && !Contains("kill 0/1"));
  saved(2, 5, {2, 1});
  CHECK_THAT(saved(1, 5, {1, 0}), Contains("checkpoint of commit 5") && Contains("kill 0/1"));
}

TEST_CASE_METHOD(Partitioned, "after a fallback to disk, lost commits are counted and progress counts anew") {
  const auto recover = [this](uint64_t sequence) {
    std::string text;
    for (const uint32_t rank : {0, 1, 2}) text += rejoin(rank, sequence);
    ++counter;
    return text;
  };
  leave(0, 1, Cause::kFault);
  recover(900);
  CHECK_THAT(
      on(event::Resumed{{7, 2}, 400, true, 0, true}),
      Contains("a part of commit 900 was lost") && Contains("from commit 400, at least 501 steps lost"));
  for (uint64_t sequence = 401; sequence < 430; ++sequence) REQUIRE_THAT(recover(sequence), Contains("form"));

  for (int fallback = 0; fallback < 10; ++fallback) {
    REQUIRE_THAT(recover(900), Contains("form"));
    on(event::Resumed{{7, counter}, 400, true, 0, true});
  }
  CHECK_THAT(membership.verdict().cause().reason,
             Contains("gone back to the checkpoint of commit 400 10 times"));
}

TEST_CASE("a slot whose workers are killed every 15 s gets a new one at once, member or spare") {
  const uint32_t victim = GENERATE(1, 2);
  Script job({.on_failure = Policy::OnFailure::kReplace, .first_size = 2, .min_size = 2, .spares = 1});
  const auto arrive = [&](uint32_t slot, uint64_t counter, uint64_t sequence) {
    job.leave(slot, counter);
    return job.on(
        event::Arrived{Script::id(slot), {true, {{7, counter}, sequence}, 0, Stage::kStateSync, true}});
  };
  job.start();
  for (const uint32_t slot : {2, 0, 1}) job.arrive(slot);
  job.on(event::Resumed{{7, 1}, 0, false, 0, true});
  for (uint64_t kill = 1, counter = 1; kill < 40; ++kill) {
    const uint32_t slot = victim == 2 || kill % 2 == 0 ? 2 : 1;
    job.on(event::Ended{
        .worker = Script::id(slot), .status = 137, .batch = kill <= 3 - victim ? 1 : kill + victim - 2});
    if (victim == 1) {
      REQUIRE_THAT(arrive(0, counter, kill * 100), Contains("form"));
      job.on(event::Heard{1});
      REQUIRE(job.pass(seconds(1)).empty());
      job.on(event::Resumed{{7, ++counter}, kill * 100, false, 0, true});
    }
    job.on(event::Heard{1});
    REQUIRE(job.pass(seconds(1)) == "start");
    REQUIRE(job.arrive(slot) == "\"1 spare is ready\"");
    REQUIRE(job.pass(seconds(14)).empty());
  }
}

}  // namespace
}  // namespace roundel::launcher
