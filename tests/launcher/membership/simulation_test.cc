// Membership among simulated hosts: with crashes, partitions, pauses, and messages that are late or repeated;
// and with hosts that live but are sick.
#include <catch2/catch.hpp>
#include <map>
#include <random>
#include <utility>

#include "launcher/membership/membership.h"

namespace roundel::launcher {
namespace {

using namespace std::chrono_literals;

constexpr Duration kHangTimeout = 15s;
constexpr Duration kLinkTimeout = 10s;

/// A host has one slot. disturb() never harms host 0, so that somebody always holds the state.
class Simulation {
 public:
  Simulation(uint32_t hosts, uint32_t seed, bool has_checkpoints = false)
      : hosts_(hosts),
        random_(seed),
        membership_(std::vector<Host>(hosts, {"host", 1}), settings(hosts, has_checkpoints)) {
    for (uint32_t host = 0; host < hosts; ++host) perform(action::Connect{host});
  }

  void pass(Duration time) {
    for (const Time end = now_ + time; now_ < end && !has_ended;) {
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
    switch (random_() % 9) {
      case 0: return machine.connected ? send(host, event::HostLost{host, "crashed"}, true) : void();
      case 1: machine.cut_until = now_ + Duration(random_() % 9000); return;
      case 2: paused_until_ = now_ + Duration(random_() % 9000); return;
      case 3: return send(host, event::HostDraining{host});
      case 4:
      case 5: return end_worker(host, 137);
      default: return sicken(host);
    }
  }

  /// Ends most workers or all, host 0's too, and none by finishing.
  void devastate() {
    may_end = true;
    const bool spares_some = random_() % 2 == 0;
    const int common_status = std::array{0, 1, 137, -1}[random_() % 4];
    for (uint32_t host = 0; host < hosts_.size(); ++host) {
      if (!spares_some || random_() % 4 != 0)
        end_worker(host, common_status < 0 ? random_() % 2 : common_status);
    }
  }

  void interrupt() {
    may_end = true;
    feed(event::Interrupted{SIGTERM});
  }

  void heal() { without_network_.reset(); }

  [[nodiscard]] size_t size() const { return ring_.size(); }
  [[nodiscard]] uint64_t sequence() const { return sequence_; }
  [[nodiscard]] uint64_t on_disk() const { return on_disk_; }
  [[nodiscard]] uint64_t generations() const { return generation_.counter; }
  [[nodiscard]] const Verdict& verdict() const { return membership_.verdict(); }

  bool tears_commits = false;
  uint64_t last_commit = UINT64_MAX;  ///< Of the program.
  bool may_end = false;
  bool has_ended = false;
  std::map<std::string, int> evictions;

 private:
  struct Worker {
    Generation member_of{};  ///< None while it is in none.
    bool told_of_change = false;
    Commit commit{};
    bool hangs = false;
  };
  struct Machine {
    bool connected = false;
    uint64_t connection = 0;
    std::optional<Worker> worker;
    uint64_t batch = 0;
    bool next_worker_hangs = false;
    Time cut_until;
    Time last_up;  ///< Each direction keeps its order, as a connection does.
    Time last_down;
  };

  static Membership::Settings settings(uint32_t hosts, bool has_checkpoints) {
    return {.policy = {.on_failure = Policy::OnFailure::kReplace,
                       .has_checkpoints = has_checkpoints,
                       .host_timeout = 5s,
                       .hang_timeout = kHangTimeout,
                       .first_size = hosts,
                       .cooldown = {{1s, 2s}}}};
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

  void arrive(uint32_t host, event::Left::Cause cause = event::Left::Cause::kChoice,
              std::optional<uint32_t> peer = {}) {
    Worker& worker = *hosts_[host].worker;
    if (worker.hangs) return;
    const Generation left = std::exchange(worker.member_of, {});
    if (left != Generation{}) send(host, event::Left{{host, 0}, left, cause, "left", peer}, true);
    send(host, event::Arrived{{host, 0}, {true, worker.commit, 0, Stage::kElasticFunction}});
  }

  void end_worker(uint32_t host, int status, bool stopped = false) {
    if (!std::exchange(hosts_[host].worker, std::nullopt)) return;
    send(host, event::Ended{{host, 0}, status, "ended", stopped, false, "", false, hosts_[host].batch}, true);
  }

  void finish_worker(uint32_t host) {
    send(host, event::Training{{host, 0}, event::Training::Phase::kFinished});
    end_worker(host, 0);
  }

  void sicken(uint32_t host) {
    std::optional<Worker>& worker = hosts_[host].worker;
    // A job rightly gives up when such faults leave it no time for a commit.
    if (!worker || worker->hangs || worker->member_of == Generation{} || ++sicknesses_since_commit_ > 4)
      return;
    switch (random_() % 6) {
      case 0: worker->hangs = true; return;
      case 1: hosts_[host].next_worker_hangs = true; return end_worker(host, 137);
      case 2: return end_worker(host, 0);
      case 3: return finish_worker(host);
      case 4:
        send(host, event::Left{{host, 0}, worker->member_of, event::Left::Cause::kOwnFault, "cannot save"});
        return end_worker(host, 1);
      default: without_network_ = without_network_.value_or(host);
    }
  }

  // A vote needs every member, but one that fails just then may leave only some of them with the commit.
  void train() {
    const auto takes_part = [&](uint32_t host) {
      const Machine& machine = hosts_[host];
      return machine.worker && machine.worker->member_of == generation_ && machine.cut_until <= now_;
    };
    if (ring_.empty() || !std::ranges::all_of(ring_, takes_part) || is_saving_last_)
      return stuck_since_.reset();
    if (is_stuck()) return;
    const uint64_t newest = std::max(hosts_[ring_[0]].worker->commit.sequence, on_disk_);
    if (!std::exchange(has_resumed_, true))
      send(ring_[0],
           event::Resumed{generation_, newest, hosts_[ring_[0]].worker->commit == Commit{} && on_disk_ != 0});
    if (newest >= last_commit) {
      for (const uint32_t host : ring_) finish_worker(host);
      return;
    }
    const Commit commit{generation_, sequence_ = newest + 1};
    if (!may_end) REQUIRE(commit.sequence > hosts_[0].worker->commit.sequence);
    const bool is_torn = tears_commits && random_() % 8 == 0 && ring_.size() > 1;
    if (!is_torn) sicknesses_since_commit_ = 0;
    bool changes = false;
    for (const uint32_t host : ring_) {
      if (!is_torn || random_() % 2 == 0) hosts_[host].worker->commit = commit;
      changes = changes || hosts_[host].worker->told_of_change;
    }
    if (is_torn) return end_worker(ring_[0] != 0 ? ring_[0] : ring_[1], 137);
    for (const uint32_t host : changes ? ring_ : std::vector<uint32_t>()) arrive(host);
  }

  /// Plays the watch for stalls, and the links' timeouts.
  bool is_stuck() {
    event::Stalled stall{.generation = generation_};
    std::optional<uint32_t> cut_off;
    for (uint32_t rank = 0; rank < ring_.size(); ++rank) {
      if (hosts_[ring_[rank]].worker->hangs) stall.culprits.push_back(rank);
      if (ring_[rank] == without_network_ && ring_.size() > 1) cut_off = rank;
    }
    if (stall.culprits.empty() && !cut_off) return false;
    const auto waited = now_ - stuck_since_.emplace(stuck_since_.value_or(now_));
    if (cut_off && stall.culprits.empty() && waited >= kLinkTimeout) {
      const uint32_t neighbour = (*cut_off + 1) % ring_.size();
      const auto [reporter, peer] =
          random_() % 4 == 0 ? std::pair(*cut_off, neighbour) : std::pair(neighbour, *cut_off);
      arrive(ring_[reporter], event::Left::Cause::kFault, peer);
    }
    if (waited >= kHangTimeout && now_ >= paused_until_) feed(stall);
    return true;
  }

  void perform(const action::Connect& connect) {
    hosts_[connect.host].connected = true;
    ++hosts_[connect.host].connection;
    send(connect.host, event::HostReady{connect.host}, true);
  }
  void close(uint32_t host) {
    hosts_[host].connected = false;
    hosts_[host].worker.reset();
    probers_.erase(host);
    if (without_network_ == host) heal();
    mail_.emplace(now_, [this, host] { feed(event::HostDone{host}); });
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
        machine.worker = Worker{.hangs = std::exchange(machine.next_worker_hangs, false)};
        send(host, event::Training{{host, 0}, event::Training::Phase::kBegun});
        arrive(host);
      });
      started_[id.host] = start.batch;
    }
  }

  void perform(const action::Form& form) {
    REQUIRE(form.generation > generation_);
    generation_ = form.generation;
    has_resumed_ = false;
    probers_.clear();
    ring_.clear();
    for (const auto& member : form.ring) ring_.push_back(member.host);
    // One live generation: nobody that is still in the job trains in an older one. And no commit is lost
    // that a member holds. Rank 0 may have died since it spoke.
    const std::optional<Worker>& first = hosts_[ring_[0]].worker;
    for (uint32_t host = 0; host < hosts_.size(); ++host) {
      const std::optional<Worker>& worker = hosts_[host].worker;
      if (!worker || worker->hangs || sent_away_[host] == hosts_[host].batch) continue;
      if (worker->member_of != Generation{} || (first && worker->commit > first->commit))
        FAIL("host " << host);
    }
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
    const uint32_t host = dismiss.worker.host;
    if (dismiss.reason.find("links") != std::string::npos) {
      ++evictions["links"];
      // With no third host, nothing tells the two ends of a link apart.
      if (probers_.size() > 2) REQUIRE(host == without_network_);
      may_end = may_end || host == 0;
      heal();
    }
    sent_away_[host] = started_[host];
    tell(host, [this, host](Machine& /*machine*/) { end_worker(host, 0); });
  }
  void perform(const action::Kill& kill) {
    const uint32_t host = kill.worker.host;
    INFO(kill.because);
    REQUIRE((!hosts_[host].worker || hosts_[host].worker->hangs));
    ++evictions[kill.because.find("joined") != std::string::npos   ? "newcomer"
                : kill.because.find("rejoin") != std::string::npos ? "veteran"
                                                                   : "stall"];
    tell(host, [this, host](Machine& /*machine*/) { end_worker(host, 137); });
  }
  void perform(const action::Probe& probe) {
    probers_.insert(probe.from);
    const bool reaches = probe.from != without_network_ && probe.to != without_network_;
    mail_.emplace(now_ + (reaches ? 0s : kLinkTimeout), [this, probe, reaches] {
      send(probe.from, event::Probed{probe.diagnosis, probe.from, probe.to, reaches}, true);
    });
  }
  void perform(const action::Save& save) {
    is_saving_last_ = save.kind == action::Save::Kind::kLast;
    tell(save.worker.host, [this, save](Machine& machine) {
      const bool works = machine.worker && machine.worker->commit != Commit{};
      if (works) on_disk_ = std::max(on_disk_, machine.worker->commit.sequence);
      send(save.worker.host, event::Saved{save.worker, on_disk_, works ? "" : "it cannot", true});
    });
  }
  void perform(const action::Refuse& refuse) {
    REQUIRE(may_end);
    tell(refuse.worker.host,
         [this, host = refuse.worker.host](Machine& /*machine*/) { end_worker(host, 1); });
  }
  void perform(const action::Stop& /*stop*/) {
    INFO(verdict().cause().reason);
    REQUIRE(may_end);
    for (uint32_t host = 0; host < hosts_.size(); ++host)
      tell(host, [this, host](Machine& /*machine*/) { end_worker(host, 143, true); });
  }
  void perform(const action::Finish& /*finish*/) {
    INFO(verdict().cause().reason);
    REQUIRE(may_end);
    if (!verdict().failed()) REQUIRE(sequence_ >= last_commit);
    has_ended = true;
  }
  template <class ForTheUser>
  void perform(const ForTheUser& /*news*/) {}

  std::vector<Machine> hosts_;
  std::mt19937 random_;
  Membership membership_;
  std::multimap<Time, std::function<void()>> mail_;
  Time now_;
  Time paused_until_;
  uint64_t ticks_ = 0;
  Generation generation_;
  std::vector<uint32_t> ring_;
  bool has_resumed_ = false;
  uint64_t sequence_ = 0;
  uint64_t on_disk_ = 0;
  bool is_saving_last_ = false;
  std::optional<Time> stuck_since_;
  std::optional<uint32_t> without_network_;  ///< Its agent still reaches the launcher.
  std::set<uint32_t> probers_;
  std::map<uint32_t, uint64_t> started_;  ///< By host: the latest batch, and the latest that was dismissed.
  std::map<uint32_t, uint64_t> sent_away_;
  int sicknesses_since_commit_ = 0;
};

/// Gives the evictions by their kind.
std::map<std::string, int> simulate(uint32_t hosts, uint32_t seed, int faults) {
  CAPTURE(hosts, seed);
  Simulation job(hosts, seed);
  job.pass(4s);
  REQUIRE(job.size() == hosts);
  std::mt19937 pace(seed);
  for (int fault = 0; fault < faults; ++fault) {
    job.tears_commits = fault % 20 < 10;
    job.disturb();
    job.pass(Duration(pace() % 2 == 0 ? 0 : pace() % 6000));
  }
  job.tears_commits = false;

  // Long enough for a drained host to be tried again.
  job.pass(120s);
  REQUIRE(job.size() == hosts);
  const uint64_t sequence = job.sequence();
  const uint64_t generations = job.generations();
  job.pass(2s);
  CHECK(job.sequence() == sequence + 20);
  CHECK(job.generations() == generations);
  CHECK(generations > 1);

  job.last_commit = job.sequence() + 5;
  job.may_end = true;
  job.pass(5s);
  CHECK((job.has_ended && !job.verdict().failed()));
  return job.evictions;
}

TEST_CASE("a simulated job keeps its commits through any faults, evicts only the sick, and is whole again") {
  std::map<std::string, int> evictions;
  for (const uint32_t hosts : {2, 3, 8}) {
    for (uint32_t seed = 0; seed < 60; ++seed) {
      for (const auto& [kind, count] : simulate(hosts, seed, 60)) evictions[kind] += count;
    }
  }
  for (const char* kind : {"links", "newcomer", "veteran", "stall"}) CHECK(evictions[kind] >= 10);
}

TEST_CASE("so does one of 4,096 hosts") { simulate(4096, 1, 10); }

TEST_CASE("a simulated job whose workers all end succeeds only by finishing, and does so with checkpoints") {
  const bool has_checkpoints = GENERATE(false, true);
  const uint32_t seed = GENERATE(range(0, 100));
  CAPTURE(has_checkpoints, seed);
  Simulation job(4, seed, has_checkpoints);
  job.last_commit = 300;
  for (int blow = 0; blow < 3; ++blow) {
    job.pass(Duration(4000 + 37 * seed));
    job.devastate();
  }
  job.pass(200s);
  REQUIRE(job.has_ended);
  if (has_checkpoints) CHECK_FALSE(job.verdict().failed());
}

TEST_CASE("a simulated job that is interrupted amid faults has its newest commit on disk") {
  const uint32_t seed = GENERATE(range(0, 100));
  CAPTURE(seed);
  Simulation job(5, seed, true);
  job.pass(4s);
  for (int fault = 0; fault < 3; ++fault) job.disturb();
  job.pass(Duration(seed * 20));
  job.interrupt();
  job.pass(60s);
  REQUIRE(job.has_ended);
  CHECK(job.on_disk() == job.sequence());
}

}  // namespace
}  // namespace roundel::launcher
