#include "launcher/job/takeover_quorum.h"

#include "tests/launcher/membership/script.h"

namespace roundel::launcher {
namespace {

/// The job last had one worker on each of a, b and c, which this launcher numbers from 0.
struct NewLauncher {
  static wire::SessionSnapshot snapshot(uint64_t counter,
                                        const std::vector<std::string>& ring = {"a", "b", "c"}) {
    wire::SessionSnapshot snapshot;
    snapshot.set_epoch(50);
    snapshot.set_slots(1);
    Generation{50, counter}.stamp(snapshot);
    for (const std::string& name : ring) {
      wire::Formation::Member& member = *snapshot.mutable_formation()->add_members();
      member.mutable_contact()->set_name(name);
      member.add_slots(0);
    }
    snapshot.add_workers()->set_is_member(true);
    return snapshot;
  }

  void hear(uint32_t host, std::optional<wire::SessionSnapshot> found) {
    quorum.hear(host, {std::string(1, 'a' + host), std::move(found)}, {});
  }

  [[nodiscard]] std::string after(int waited) const {
    const auto decision = quorum.decide(3, Time{} + seconds(waited));
    if (!decision) return "wait";
    std::string text = concat("epoch ", decision->inherited.epoch, ':');
    for (const auto& worker : decision->inherited.workers)
      text += concat(' ', worker.id.host, '=', worker.rank ? concat(*worker.rank) : "new");
    return concat(text, decision->inherited.loss.empty() ? "" : " and a loss");
  }

  TakeoverQuorum quorum{40, seconds(5), seconds(60)};
};

TEST_CASE_METHOD(NewLauncher, "a new job starts when all hosts have answered, or have had their time") {
  CHECK(after(100) == "wait");
  hear(0, std::nullopt);
  hear(1, std::nullopt);
  CHECK(after(4) == "wait");
  CHECK(after(5) == "epoch 40:");
  hear(2, std::nullopt);
  CHECK(after(0) == "epoch 40:");
}

TEST_CASE_METHOD(NewLauncher,
                 "most hosts suffice, and the epoch rises above that of a clock that was ahead") {
  hear(0, snapshot(3));
  hear(2, snapshot(3));
  CHECK(after(4) == "wait");
  CHECK(after(5) == "epoch 51: 0=0 2=2 and a loss");
  hear(1, snapshot(3));
  CHECK(after(0) == "epoch 51: 0=0 1=1 2=2");
}

TEST_CASE_METHOD(NewLauncher,
                 "a minority is not taken over, but the rest is awaited while it could make a majority") {
  hear(0, snapshot(3));
  hear(1, std::nullopt);
  CHECK(after(59) == "wait");
  CHECK(after(60) == "epoch 51:");
  hear(2, std::nullopt);
  CHECK(after(0) == "epoch 51:");
}

TEST_CASE_METHOD(NewLauncher, "the newest generation counts, also for a host that has not heard of it") {
  wire::SessionSnapshot lagging = snapshot(3);
  lagging.mutable_workers(0)->set_is_member(false);
  hear(0, snapshot(3));
  hear(1, lagging);
  hear(2, snapshot(4, {"c", "b"}));
  CHECK(after(0) == "epoch 51: 2=0 1=1");
}

TEST_CASE_METHOD(NewLauncher, "a slot's later worker is not taken for the member that it has replaced") {
  wire::SessionSnapshot replaced = snapshot(3);
  replaced.mutable_workers(0)->set_is_member(false);
  hear(0, snapshot(3));
  hear(1, replaced);
  hear(2, snapshot(3));
  CHECK(after(0) == "epoch 51: 0=0 1=new 2=2 and a loss");
}

TEST_CASE("inherited workers stay in their generation, and the next has the new epoch") {
  Script job({.on_failure = Policy::OnFailure::kReplace});
  CHECK(job.on(event::Inherited{
            9, {7, 4}, 3, {{0, 2}, {1, 1}}, {{{0, 0}, 0, 1, 0}, {{0, 1}, 1, 1, 1}, {{1, 0}, 2, 1, 2}}}) ==
        "\"took over the job, with 3 of its 3 workers, in generation 4\"");
  CHECK(job.on(event::Tick{}).empty());
  CHECK(job.exit(0, 137) == "abort 4: rank 0");
  CHECK(job.leave(1, 4).empty());
  CHECK(job.arrive(1).empty());
  CHECK(job.leave(2, 4).empty());
  CHECK_THAT(job.arrive(2), Catch::StartsWith("form 9.5: 0/1 1/0"));
}

TEST_CASE("a host that returns at another address inherits no ban") {
  Script job({.on_failure = Policy::OnFailure::kBanHost, .discovers = true});
  const auto relist = [&](const char* address) {
    return job.on(event::Listed{{{0, "a", "", 2}, {1, "b", "", 1, address}}});
  };
  relist("10.0.0.1");
  job.start_and_form();
  job.exit(2, 1);
  CHECK(job.on(event::Tick{}) == "release 1");
  job.on(event::HostGone{1});
  CHECK(relist("10.0.0.1").empty());
  CHECK(relist("").empty());
  CHECK(relist("10.0.0.2") == "connect 1");
}

}  // namespace
}  // namespace roundel::launcher
