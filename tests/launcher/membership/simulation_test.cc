// Membership among simulated hosts, with crashes, partitions, pauses, and messages that are late or repeated.
#include <catch2/catch.hpp>
#include <map>
#include <random>
#include <utility>

#include "launcher/membership/membership.h"

namespace roundel::launcher {
namespace {

using namespace std::chrono_literals;

/// A host has one slot, and host 0 is never harmed, so that somebody always holds the state.
class Simulation {
 public:
  Simulation(uint32_t hosts, uint32_t seed)
      : hosts_(hosts), random_(seed), membership_(std::vector<Host>(hosts, {"host", 1}), settings(hosts)) {
    for (uint32_t host = 0; host < hosts; ++host) perform(action::Connect{host});
  }

  void pass(Duration time) {
    for (const Time end = now_ + time; now_ < end;) {
      now_ += 100ms;
      const bool beats = ticks_++ % 10 == 0;
      for (uint32_t host = 0; beats && host < hosts_.size(); ++host) send(host, event::Heard{host});
      while (!mail_.empty() && mail_.begin()->first <= now_ && now_ >= paused_until_)
        mail_.extract(mail_.begin()).mapped()();
      if (now_ >= paused_until_) feed(event::Tick{});
      train();
    }
  }

  void disturb() {
    const uint32_t host = 1 + random_() % (hosts_.size() - 1);
    Machine& machine = hosts_[host];
    switch (random_() % 6) {
      case 0: return machine.connected ? send(host, event::HostLost{host, "crashed"}, true) : void();
      case 1: machine.cut_until = now_ + Duration(random_() % 9000); return;
      case 2: paused_until_ = now_ + Duration(random_() % 9000); return;
      case 3: return send(host, event::HostDraining{host});
      default: return end_worker(host, 137);
    }
  }

  [[nodiscard]] size_t size() const { return ring_.size(); }
  [[nodiscard]] uint64_t sequence() const { return hosts_[0].worker->commit.sequence; }
  [[nodiscard]] uint64_t generations() const { return generation_.counter; }

  bool tears_commits = false;

 private:
  struct Worker {
    Generation member_of{};  ///< None while it is in none.
    bool told_of_change = false;
    Commit commit{};
  };
  struct Machine {
    bool connected = false;
    uint64_t connection = 0;
    std::optional<Worker> worker;
    uint64_t batch = 0;
    Time cut_until;
    Time last_up;  ///< Each direction keeps its order, as a connection does.
    Time last_down;
  };

  static Membership::Settings settings(uint32_t hosts) {
    return {
        .host_timeout = 5s,
        .policy = {.on_failure = Policy::OnFailure::kReplace, .first_size = hosts, .cooldown = {{1s, 2s}}}};
  }

  void post(uint32_t host, Time& last, std::function<void()> arrive) {
    Machine& machine = hosts_[host];
    if (!machine.connected) return;
    last = std::max(last,
                    std::max(now_, machine.cut_until) + Duration(random_() % 8 == 0 ? random_() % 700 : 0));
    mail_.emplace(last, [&machine, connection = machine.connection, arrive = std::move(arrive)] {
      if (machine.connected && machine.connection == connection) arrive();
    });
  }
  void send(uint32_t host, const Event& event, bool may_repeat = false) {
    for (int copies = may_repeat && random_() % 4 == 0 ? 2 : 1; copies > 0; --copies)
      post(host, hosts_[host].last_up, [this, event] { feed(event); });
  }
  void tell(uint32_t host, std::function<void(Machine&)> order) {
    post(host, hosts_[host].last_down, [this, host, order = std::move(order)] { order(hosts_[host]); });
  }

  void feed(const Event& event) {
    for (const Action& action : membership_.on(event, now_))
      std::visit([this](const auto& which) { this->perform(which); }, action);
  }

  void arrive(uint32_t host) {
    Worker& worker = *hosts_[host].worker;
    const Generation left = std::exchange(worker.member_of, {});
    if (left != Generation{})
      send(host, event::Left{{host, 0}, left, event::Left::Cause::kChoice, "left"}, true);
    send(host, event::Arrived{{host, 0}, {true, worker.commit}});
  }

  void end_worker(uint32_t host, int status) {
    if (std::exchange(hosts_[host].worker, std::nullopt))
      send(host, event::Ended{.worker = {host, 0}, .status = status, .batch = hosts_[host].batch}, true);
  }

  // A vote needs every member, but one that fails just then may leave only some of them with the commit.
  void train() {
    const auto takes_part = [&](uint32_t host) {
      const Machine& machine = hosts_[host];
      return machine.worker && machine.worker->member_of == generation_ && machine.cut_until <= now_;
    };
    if (ring_.empty() || !std::ranges::all_of(ring_, takes_part)) return;
    const Commit commit{generation_, hosts_[ring_[0]].worker->commit.sequence + 1};
    REQUIRE(commit.sequence > sequence());
    const bool is_torn = tears_commits && random_() % 8 == 0 && ring_.size() > 1;
    bool changes = false;
    for (const uint32_t host : ring_) {
      if (!is_torn || random_() % 2 == 0) hosts_[host].worker->commit = commit;
      changes = changes || hosts_[host].worker->told_of_change;
    }
    if (is_torn) return end_worker(ring_[0] != 0 ? ring_[0] : ring_[1], 137);
    for (const uint32_t host : changes ? ring_ : std::vector<uint32_t>()) arrive(host);
  }

  void perform(const action::Connect& connect) {
    hosts_[connect.host].connected = true;
    ++hosts_[connect.host].connection;
    send(connect.host, event::HostReady{connect.host}, true);
  }
  void close(uint32_t host) {
    hosts_[host].connected = false;
    hosts_[host].worker.reset();
    mail_.emplace(now_ + 300ms, [this, host] { feed(event::HostGone{host}); });
  }
  static void perform(const action::StepAside& step) { FAIL(step.reason); }
  void perform(const action::Drop& drop) { close(drop.host); }
  void perform(const action::Release& release) { close(release.host); }

  void perform(const action::Start& start) {
    for (const auto& [id, tag] : start.tags) {
      tell(id.host, [this, host = id.host, batch = start.batch](Machine& machine) {
        machine.batch = batch;
        REQUIRE_FALSE(machine.worker);
        machine.worker = Worker{};
        arrive(host);
      });
    }
  }

  void perform(const action::Form& form) {
    REQUIRE(form.generation > generation_);
    generation_ = form.generation;
    ring_.clear();
    for (const auto& member : form.ring) ring_.push_back(member.host);
    // One live generation: nobody that is still in the job trains in an older one. And no commit is lost
    // that a survivor holds. Rank 0 may have died since it spoke.
    const std::optional<Worker>& first = hosts_[ring_[0]].worker;
    const auto is_sound = [&](const Machine& machine) {
      return !machine.worker || (machine.worker->member_of == Generation{} &&
                                 (!first || machine.worker->commit <= first->commit));
    };
    REQUIRE(std::ranges::all_of(hosts_, is_sound));
    for (const uint32_t host : ring_) {
      tell(host, [generation = generation_](Machine& machine) {
        if (machine.worker) machine.worker = {generation, false, machine.worker->commit};
      });
    }
  }

  void perform(const action::Abort& abort) {
    for (uint32_t host = 0; host < hosts_.size(); ++host) {
      tell(host, [this, host, generation = abort.generation](Machine& machine) {
        if (machine.worker && machine.worker->member_of == generation) arrive(host);
      });
    }
  }
  void perform(const action::Change& change) {
    for (uint32_t host = 0; host < hosts_.size(); ++host) {
      tell(host, [generation = change.generation](Machine& machine) {
        if (machine.worker && machine.worker->member_of == generation) machine.worker->told_of_change = true;
      });
    }
  }
  void perform(const action::Dismiss& dismiss) {
    tell(dismiss.worker.host,
         [this, host = dismiss.worker.host](Machine& /*machine*/) { end_worker(host, 0); });
  }
  void perform(const action::Note& /*note*/) {}
  template <class Ending>
  void perform(const Ending& /*ending*/) {
    FAIL("the job is ending: " << membership_.verdict().cause().reason);
  }

  std::vector<Machine> hosts_;
  std::mt19937 random_;
  Membership membership_;
  std::multimap<Time, std::function<void()>> mail_;
  Time now_;
  Time paused_until_;
  uint64_t ticks_ = 0;
  Generation generation_;
  std::vector<uint32_t> ring_;
};

void simulate(uint32_t hosts, uint32_t seed, int faults) {
  CAPTURE(hosts, seed);
  Simulation job(hosts, seed);
  job.pass(4s);
  REQUIRE(job.size() == hosts);
  std::mt19937 pace(seed);
  job.tears_commits = true;
  for (int fault = 0; fault < faults; ++fault) {
    job.disturb();
    job.pass(Duration(pace() % 2 == 0 ? 0 : pace() % 3000));
  }
  job.tears_commits = false;

  // Long enough for a drained host to be tried again.
  job.pass(90s);
  REQUIRE(job.size() == hosts);
  const uint64_t sequence = job.sequence();
  const uint64_t generations = job.generations();
  job.pass(2s);
  CHECK(job.sequence() == sequence + 20);
  CHECK(job.generations() == generations);
  CHECK(generations > 1);
}

TEST_CASE("a simulated job keeps its commits through any faults, and is whole again afterwards") {
  simulate(GENERATE(2, 3, 8), GENERATE(range(0, 60)), 60);
}

TEST_CASE("so does one of 4,096 hosts") { simulate(4096, 1, 20); }

}  // namespace
}  // namespace roundel::launcher
