// Membership of a job with a partitioned state and spares, on hosts of several slots that are lost, unlisted
// and shrunk while workers are killed.
#include <catch2/catch.hpp>
#include <deque>
#include <map>
#include <random>

#include "launcher/membership/membership.h"

namespace roundel::launcher {
namespace {

/// Each host's news keeps its order and may be late. What the launcher says arrives at once.
class PartitionedSimulation {
 public:
  PartitionedSimulation(std::vector<uint32_t> slots, const Policy& policy, uint32_t seed)
      : slots_(std::move(slots)), random_(seed), membership_({}, {.policy = policy}) {
    list_hosts(slots_);
  }

  void pass(int ticks) {
    for (; ticks > 0; --ticks) {
      now_ += Duration(100);
      for (auto& [id, worker] : workers_) {
        if (worker.import_ticks > 0 && --worker.import_ticks == 0) arrive(id);
      }
      for (auto& [host, news] : news_) {
        for (; !news.empty() && random_() % 16 != 0;) {
          const Event event = std::move(news.front());
          news.pop_front();
          feed(event);
        }
      }
      feed(event::Tick{});
      train();
    }
  }

  void kill_some_worker() {
    if (!workers_.empty()) end(std::next(workers_.begin(), random_() % workers_.size())->first, 137);
  }

  void lose_host(uint32_t host) {
    std::erase_if(workers_, [host](const auto& each) { return each.first.host == host; });
    has_lost_worker_ = true;
    feed(event::HostLost{host, "crashed"});
  }

  /// A host with 0 slots is left out.
  void list_hosts(const std::vector<uint32_t>& slots) {
    event::Listed listed;
    for (uint32_t host = 0; host < slots.size(); ++host) {
      if (slots[host] != 0) listed.hosts.push_back({host, "host", "", slots[host]});
    }
    feed(listed);
  }

  void disturb(bool is_planned) {
    std::vector<uint32_t> fewer = slots_;
    for (uint32_t& slots : fewer) slots = random_() % 3 == 0 ? random_() % slots : slots;
    const uint32_t kind = random_() % (is_planned ? 2 : 6);
    if (kind < 2) return list_hosts(kind == 0 ? slots_ : fewer);
    kind == 2 ? lose_host(random_() % slots_.size()) : kill_some_worker();
  }

  [[nodiscard]] size_t count_workers(std::string_view state) const {
    return std::ranges::count(membership_.list_workers(), state, &Membership::WorkerStatus::state);
  }

  uint64_t sequence = 0;
  Generation generation;
  std::map<std::string, int> seen;  ///< How often each case of interest has come up.

 private:
  struct Worker {
    uint64_t batch = 0;
    uint32_t import_ticks = 0;
    std::optional<uint32_t> rank{};  ///< In the latest generation.
    bool is_member = false;
    event::Progress progress{.keeps_state = true, .stage = Stage::kElasticFunction, .keeps_ranks = true};
  };

  void feed(const Event& event) {
    for (const Action& action : membership_.on(event, now_))
      std::visit([this](const auto& which) { this->perform(which); }, action);
  }

  void arrive(WorkerId id) {
    Worker& worker = workers_.at(id);
    if (std::exchange(worker.is_member, false)) news_[id.host].emplace_back(event::Left{id, generation});
    news_[id.host].emplace_back(event::Arrived{id, worker.progress});
  }

  void end(WorkerId id, int status) {
    const auto worker = workers_.extract(id);
    if (!worker) return;
    has_lost_worker_ = has_lost_worker_ || status != 0;
    news_[id.host].emplace_back(event::Ended{.worker = id, .status = status, .batch = worker.mapped().batch});
  }

  void train() {
    const auto is_there = [this](WorkerId id) { return workers_.contains(id) && workers_[id].is_member; };
    if (ring_.empty() || !std::ranges::all_of(ring_, is_there)) return;
    std::exchange(has_synced_, true) ? void(++sequence) : sync();
    for (uint32_t rank = 0; rank < ring_.size(); ++rank) {
      event::Progress& progress = workers_[ring_[rank]].progress;
      progress.commit = {generation, sequence};
      progress.part_count = ring_.size();
      progress.parts = {rank};
    }
    for (uint32_t rank = 0; rank < ring_.size(); ++rank)
      workers_[keeper_of(rank)].progress.parts.push_back(rank);
    for (const WorkerId id : sequence % 8 == 0 ? ring_ : std::vector<WorkerId>()) save(id, false);
    for (const WorkerId id : is_change_due_ ? ring_ : std::vector<WorkerId>()) arrive(id);
  }

  [[nodiscard]] WorkerId keeper_of(uint32_t rank) const {
    for (size_t distance = ring_.size() / 2; distance < ring_.size() * 3 / 2; ++distance) {
      const WorkerId id = ring_[(rank + distance) % ring_.size()];
      if (!leaving_.contains(id)) return id;
    }
    FAIL("all members leave");
    return {};
  }

  void sync() {
    std::set<uint32_t> parts;
    uint32_t part_count = 0;
    for (const WorkerId id : ring_) {
      const event::Progress& progress = workers_[id].progress;
      parts.insert(progress.parts.begin(), progress.parts.end());
      part_count = std::max(part_count, progress.part_count);
    }
    const bool is_from_disk = on_disk_ && (part_count == 0 || parts.size() < part_count);
    // Planned changes alone never cost a part.
    if (!std::exchange(has_lost_worker_, false)) REQUIRE_FALSE(is_from_disk);
    if (is_from_disk) sequence = *on_disk_;
    seen["fallbacks"] += is_from_disk ? 1 : 0;
    on_disk_ = on_disk_.value_or(0);
    news_[ring_[0].host].emplace_back(event::Resumed{generation, sequence, is_from_disk, 0, true});
  }

  void save(WorkerId id, bool was_asked) {
    const event::Progress& held = workers_.at(id).progress;
    const event::Saved saved{
        id, held.commit.sequence, "", was_asked, held.parts, held.part_count, held.commit.generation.counter};
    if (disk_.add(saved)) on_disk_ = std::max(on_disk_.value_or(0), saved.sequence);
    news_[id.host].emplace_back(saved);
  }

  void check_order(const action::Form& form, const std::vector<WorkerId>& ring) {
    std::set<uint32_t> hosts;
    bool is_split = false;
    for (size_t run = 0; run < form.ring.size(); ++run) {
      const bool goes_on = run != 0 && form.ring[run - 1].host == form.ring[run].host;
      is_split = (!hosts.insert(form.ring[run].host).second && !goes_on) || is_split;
    }
    std::vector<uint32_t> old_ranks;
    for (uint32_t rank = 0; rank < ring.size(); ++rank) {
      const std::optional<uint32_t> old =
          workers_.contains(ring[rank]) ? workers_[ring[rank]].rank : std::nullopt;
      if (old && ring.size() == ring_.size()) REQUIRE(*old == rank);
      if (old) old_ranks.push_back(*old);
    }
    if (ring.size() != ring_.size()) REQUIRE_FALSE(is_split);
    if (!std::exchange(is_split_, is_split)) REQUIRE(std::ranges::is_sorted(old_ranks));
    seen["split hosts"] += is_split ? 1 : 0;
  }

  void perform(const action::Form& form) {
    std::vector<WorkerId> ring;
    for (const auto& [host, slots] : form.ring) {
      for (const uint32_t slot : slots) {
        ring.push_back({host, slot});
        REQUIRE(form.leaving.contains({host, slot}) == form.leaving.contains({host, slots[0]}));
      }
    }
    check_order(form, ring);
    // The job does not shrink while a spare waits.
    if (ring.size() < ring_.size() && leaving_.empty()) REQUIRE(count_workers("spare") == 0);
    seen["handovers"] += form.leaving.empty() ? 0 : 1;
    generation = form.generation;
    ring_ = std::move(ring);
    leaving_ = form.leaving;
    has_synced_ = is_change_due_ = false;
    for (uint32_t rank = 0; rank < ring_.size(); ++rank) {
      if (!workers_.contains(ring_[rank])) continue;
      workers_[ring_[rank]].rank = rank;
      workers_[ring_[rank]].is_member = true;
    }
  }

  void perform(const action::Start& start) {
    // A spare is started with the job, or while that trains.
    if (!start.spares.empty() && start.as_newcomers)
      REQUIRE((has_synced_ && !has_aborted_.contains(generation)));
    for (const auto& [id, tag] : start.tags) {
      REQUIRE(
          workers_.try_emplace(id, Worker{start.batch, static_cast<uint32_t>(1 + random_() % 15)}).second);
    }
  }
  void perform(const action::Abort& /*abort*/) {
    has_aborted_.insert(generation);
    for (const WorkerId id : ring_) {
      if (workers_.contains(id) && workers_[id].is_member) arrive(id);
    }
  }
  void perform(const action::Change& /*change*/) { is_change_due_ = true; }
  void perform(const action::Dismiss& dismiss) { end(dismiss.worker, 0); }
  void perform(const action::Kill& kill) {
    REQUIRE((!workers_.contains(kill.worker) || !workers_[kill.worker].rank));
    end(kill.worker, 0);
  }
  void perform(const action::Save& order) {
    if (workers_.contains(order.worker)) save(order.worker, true);
  }
  void perform(const action::Stop& /*stop*/) {
    INFO(membership_.verdict().cause().reason);
    REQUIRE_FALSE(membership_.verdict().failed());
    while (!workers_.empty()) end(workers_.begin()->first, 143);
  }
  void perform(const action::Connect& connect) {
    news_[connect.host].emplace_back(event::HostReady{connect.host});
  }
  void perform(const action::Release& release) {
    news_[release.host].emplace_back(event::HostGone{release.host});
  }
  void perform(const action::Drop& drop) { news_[drop.host] = {event::HostGone{drop.host}}; }
  void perform(const action::Note& note) {
    seen["takeovers"] += note.text.find("took over") == std::string::npos ? 0 : 1;
  }
  void perform(const action::Finish& /*finish*/) { FAIL(membership_.verdict().cause().reason); }
  template <class Other>
  void perform(const Other& /*action*/) {}

  std::vector<uint32_t> slots_;
  std::mt19937 random_;
  Membership membership_;
  Time now_;
  std::map<WorkerId, Worker> workers_;
  std::map<uint32_t, std::deque<Event>> news_;
  std::vector<WorkerId> ring_;
  std::set<WorkerId> leaving_;
  std::set<Generation> has_aborted_;
  SavedParts disk_;
  std::optional<uint64_t> on_disk_;
  bool is_split_ = false;
  bool has_synced_ = false;
  bool is_change_due_ = false;
  bool has_lost_worker_ = false;  ///< Since the last sync.
};

Policy partitioned_policy(uint32_t size, uint32_t min_size, uint32_t spares) {
  return {.on_failure = Policy::OnFailure::kReplace,
          .has_checkpoints = true,
          .first_size = size,
          .min_size = min_size,
          .spares = spares,
          .discovers = true,
          .cooldown = {{Duration(1000), Duration(2000)}}};
}

TEST_CASE("simulated survivors keep their ranks, planned changes lose no part, and the spares refill") {
  std::map<std::string, int> seen;
  for (uint32_t seed = 0; seed < 90; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    std::vector<uint32_t> slots(2 + random() % 5);
    uint32_t size = 0;
    for (uint32_t& each : slots) size += each = 1 + random() % 4;
    const uint32_t spares = random() % (size / 2 + 1);
    size -= spares;
    PartitionedSimulation job(slots, partitioned_policy(size, seed % 2 == 0 ? size : 1, spares), seed);
    job.pass(50);
    for (int fault = 0; fault < 40; ++fault) {
      job.disturb(seed % 3 == 0);
      job.pass(random() % 3 == 0 ? 0 : random() % 60);
    }
    job.list_hosts(slots);
    job.pass(400);
    REQUIRE(job.count_workers("running") == size);
    REQUIRE(job.count_workers("spare") == spares);
    const auto [sequence, generation] = std::pair(job.sequence, job.generation);
    job.pass(20);
    CHECK(job.sequence == sequence + 20);
    CHECK(job.generation == generation);
    for (const auto& [kind, count] : job.seen) seen[kind] += count;
  }
  for (const char* kind : {"split hosts", "handovers", "takeovers", "fallbacks"}) {
    CAPTURE(kind);
    CHECK(seen[kind] >= 15);
  }
}

TEST_CASE("spares take over a host among 4,096 simulated ranks in one formation") {
  PartitionedSimulation job(std::vector<uint32_t>(513, 8), partitioned_policy(4096, 4096, 8), 1);
  job.pass(40);
  job.lose_host(7);
  job.pass(10);
  CHECK(job.generation.counter == 2);
  CHECK(job.count_workers("running") == 4096);
  CHECK(job.seen["split hosts"] == 0);
}

}  // namespace
}  // namespace roundel::launcher
