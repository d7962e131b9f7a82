// The part of Membership that deals with hosts, and decides which slots get a worker.
#include <algorithm>
#include <csignal>
#include <set>
#include <utility>

#include "common/concat.h"
#include "launcher/membership/membership.h"

namespace roundel::launcher {
namespace {

using namespace std::chrono_literals;
using OnFailure = Policy::OnFailure;

constexpr uint32_t kMostStrikes = 5;
constexpr Duration kFirstReplacement = 100ms;  // And four times as long after each strike.
constexpr Duration kFirstRetry = 1s;           // And twice as long after each loss,
constexpr Duration kLongestRetry = 30s;        // up to this.
// A host that was told to stop is about to go down, and should not take work again first.
constexpr Duration kRetryAfterDrain = 60s;
// For hosts that are still being reached, once there are enough slots to start.
constexpr Duration kWaitForStragglers = 2s;

int64_t seconds_in(Duration duration) {
  return std::chrono::duration_cast<std::chrono::seconds>(duration).count();
}

}  // namespace

void Membership::set_presence(HostState& host, Presence presence) {
  connecting_ +=
      (presence == Presence::kConnecting ? 1 : 0) - (host.presence == Presence::kConnecting ? 1 : 0);
  host.presence = presence;
}

void Membership::set_slots(HostState& host, uint32_t slots) {
  host.slots = slots;
  if (host.workers.size() < slots) host.workers.resize(slots);
}

void Membership::handle(const event::Heard& heard) {
  HostState& host = hosts_.at(heard.host);
  if (host.presence != Presence::kAbsent && !host.lost) host.last_heard = now_;
}

void Membership::handle(const event::Settled& settled) {
  if (phase_ != Phase::kPreparing) return;
  for (size_t host = settled.slots.size(); host < hosts_.size(); ++host)
    set_presence(hosts_[host], Presence::kAbsent);
  hosts_.resize(settled.slots.size());
  for (size_t host = 0; host < hosts_.size(); ++host) set_slots(hosts_[host], settled.slots[host]);
}

void Membership::handle(const event::Listed& listed) {
  std::vector<bool> seen(hosts_.size());
  for (const auto& [index, name, rack, slots, incarnation] : listed.hosts) {
    if (index >= hosts_.size()) hosts_.resize(index + 1, {.listed = false});
    if (index < seen.size()) seen[index] = true;
    HostState& host = hosts_[index];
    if (!std::exchange(host.listed, true)) {
      host.retry_at = {};
      host.losses = 0;
      host.excused = false;
    }
    if (!incarnation.empty() && std::exchange(host.incarnation, incarnation) != incarnation) forgive(host);
    host.name = name;
    host.rack = rack;
    const bool shrinks = slots < host.slots;
    set_slots(host, slots);
    if (shrinks) let_go(index, concat(name, " has fewer slots"));
  }
  for (uint32_t index = 0; index < seen.size(); ++index) {
    if (!seen[index] && std::exchange(hosts_[index].listed, false))
      let_go(index, concat(hosts_[index].name, " is no longer listed"));
  }
  needs_staffing_ = true;
}

void Membership::forgive(HostState& host) {
  host.retry_at = host.banned_until = {};
  host.losses = host.bans = 0;
  host.excused = false;
  for (Worker& slot : host.workers) {
    slot.strikes = 0;
    slot.not_before = {};
  }
}

void Membership::handle(const event::HostReady& ready) {
  HostState& host = hosts_.at(ready.host);
  if (host.presence != Presence::kConnecting) return;
  set_presence(host, Presence::kReady);
  if (ready.slots != 0) set_slots(host, ready.slots);
  host.losses = 0;
  needs_staffing_ = connecting_ == 0;
}

void Membership::handle(const event::HostDraining& draining) {
  HostState& host = hosts_.at(draining.host);
  if (host.lost || std::exchange(host.draining, true)) return;
  host.retry_at = now_ + kRetryAfterDrain;
  let_go(draining.host, concat(host.name, " got SIGTERM and drains"));
}

std::string Membership::objection_to_excusing(uint32_t host) const {
  if (policy_.is_static())
    return "the job is static, and needs every host; start it with --min-np to make it elastic";
  if (phase_ > Phase::kRunning || !closed_because_.empty()) return "the job is ending";
  uint32_t left = 0;
  for (uint32_t other = 0; other < hosts_.size(); ++other) {
    if (other != host && hosts_[other].presence == Presence::kReady && !is_leaving({other, 0}))
      left += hosts_[other].slots;
  }
  if (left >= policy_.min_size || hosts_.at(host).presence != Presence::kReady) return {};
  return concat("the other hosts have ", left, " of the ", policy_.min_size,
                " slots that --min-np asks for; add one first");
}

void Membership::handle(const event::HostExcused& excused) {
  HostState& host = hosts_.at(excused.host);
  if (std::exchange(host.excused, true)) return;
  let_go(excused.host, concat(host.name, " was asked to drain"));
  needs_staffing_ = true;
}

void Membership::handle(const event::HostDone& done) {
  HostState& host = hosts_.at(done.host);
  host.last_heard.reset();
  if (host.presence != Presence::kAbsent) set_presence(host, Presence::kClosing);
}

void Membership::handle(const event::HostLost& lost) {
  HostState& host = hosts_.at(lost.host);
  if (host.presence == Presence::kAbsent || std::exchange(host.lost, true)) return;
  set_presence(host, Presence::kClosing);
  host.last_heard.reset();
  const Duration wait = std::min(kLongestRetry, kFirstRetry * (1 << std::min(host.losses++, 10U)));
  host.retry_at = std::max(host.retry_at, now_ + wait);
  actions_.emplace_back(action::Drop{lost.host});
  bool had_veteran = false;
  for (uint32_t slot = 0; slot < host.workers.size(); ++slot) {
    Worker* worker = find_running({lost.host, slot});
    if (worker == nullptr) continue;
    move(*worker, Standing::kEmpty);
    had_veteran = had_veteran || worker->role == Role::kVeteran;
    if (worker->role == Role::kVeteran) announce_departure({lost.host, slot}, lost.reason, false);
  }

  // It is as likely that we are cut off, and that the workers train on.
  if (settings_.has_peers && had_veteran && counts_.veterans == 0 && generation_ != Generation{} &&
      tolerates_loss()) {
    phase_ = Phase::kFinished;
    actions_ = {action::StepAside{concat(lost.reason,
                                         ", and no other host holds the state. A new launcher takes over the "
                                         "workers if they live, and otherwise resumes from a checkpoint")}};
    return;
  }
  last_loss_ = lost;
  if (policy_.is_static() || cannot_start() || (had_veteran && !tolerates_loss())) {
    return handle(event::Fault{.reason = lost.reason, .host = lost.host, .is_final = true});
  }
  if (!had_veteran) {
    needs_staffing_ = connecting_ == 0;
    if (host.listed && closed_because_.empty())
      actions_.emplace_back(action::Note{concat(lost.reason, "; it will be tried again")});
    return;
  }
  trouble_.consider(
      Verdict::Blame::kOwn,
      {.kind = Cause::Kind::kHost, .status = kOwnFailureStatus, .reason = lost.reason, .host = host.name});
  survive(lost.reason);
}

bool Membership::cannot_start() const {
  return phase_ == Phase::kPreparing && !policy_.discovers && !may_inherit_ &&
         count_usable_slots() < policy_.first_size;
}

void Membership::handle(const event::HostGone& gone) {
  if (gone.host >= hosts_.size() || hosts_[gone.host].presence != Presence::kClosing) return;
  HostState& host = hosts_[gone.host];
  set_presence(host, Presence::kAbsent);
  host.lost = host.draining = false;
}

void Membership::handle(const event::Tick& /*tick*/) {
  drop_silent_hosts();
  needs_staffing_ = !policy_.is_static();
}

void Membership::drop_silent_hosts() {
  // If we were paused ourselves, the hosts' messages may be waiting to be read.
  const bool paused = last_tick_ && now_ - *last_tick_ > settings_.host_timeout / 2;
  last_tick_ = now_;
  bool hears_somebody = false;
  for (HostState& host : hosts_) {
    if (host.last_heard && paused) host.last_heard = now_;
    hears_somebody =
        hears_somebody || (host.last_heard && now_ - *host.last_heard <= settings_.host_timeout / 2);
  }
  // Once the first host is heard again, the others get a moment to be heard too.
  if (!hears_somebody) last_total_silence_ = now_;
  const bool in_doubt = last_total_silence_ && now_ - *last_total_silence_ <= settings_.host_timeout / 2;
  const Duration limit =
      in_doubt ? std::max(settings_.host_timeout, settings_.total_silence_timeout) : settings_.host_timeout;
  for (uint32_t index = 0; index < hosts_.size(); ++index) {
    const HostState& host = hosts_[index];
    if (!host.last_heard || now_ - *host.last_heard <= limit) continue;
    handle(event::HostLost{index, concat(host.name, " has been silent for ", seconds_in(limit), " s")});
  }
}

void Membership::penalise(WorkerId id) {
  HostState& host = hosts_[id.host];
  Worker& slot = host.workers[id.slot];
  if (is_leaving(id)) return;
  if (policy_.on_failure == OnFailure::kBanHost) return ban(id.host);
  slot.strikes = std::min(slot.strikes + 1, kMostStrikes);
  slot.not_before = now_ + kFirstReplacement * (1 << 2 * (slot.strikes - 1));
  slot.failed = true;
}

void Membership::ban(uint32_t index) {
  HostState& host = hosts_[index];
  host.banned_until = end_of_cooldown(host);
  let_go(index, concat(host.name, " is set aside"));
}

Time Membership::end_of_cooldown(HostState& host) const {
  if (!policy_.cooldown) return Time::max();
  const auto [least, most] = *policy_.cooldown;
  const Duration jitter(std::hash<std::string>()(concat(host.name, host.bans)) % least.count());
  return now_ + std::min(most, least * (1 << std::min(++host.bans, 20U)) + jitter);
}

bool Membership::is_leaving(WorkerId id) const {
  const HostState& host = hosts_[id.host];
  return !host.listed || host.draining || host.excused || host.banned_until > now_ || id.slot >= host.slots;
}

// Those that the job has now or may get back.
uint32_t Membership::count_usable_slots() const {
  uint32_t count = 0;
  for (const HostState& host : hosts_) {
    const bool failed_at_once = phase_ == Phase::kPreparing && host.losses != 0;
    if (failed_at_once || host.excused || host.banned_until == Time::max()) continue;
    const bool is_uncounted = host.counts_gpus && host.presence != Presence::kReady;
    count += is_uncounted ? kMaxSlots : std::ranges::count_if(host.workers, [](const Worker& slot) {
      return slot.not_before != Time::max();
    });
  }
  return count;
}

// Veterans stay until the next commit.
void Membership::let_go(uint32_t host, const std::string& why) {
  bool has_veteran = false;
  for (uint32_t slot = 0; slot < hosts_[host].workers.size(); ++slot) {
    const Worker* worker = find_running({host, slot});
    if (worker == nullptr || worker->role == Role::kDismissed || !is_leaving({host, slot})) continue;
    if (policy_.on_failure == OnFailure::kRestart) return restart(why);
    if (worker->role == Role::kVeteran && generation_ != Generation{}) {
      has_veteran = true;
    } else {
      dismiss({host, slot}, why);
    }
  }
  if (!has_veteran) return;
  change_wanted_ = true;
  note_change(why);
}

void Membership::restart(const std::string& reason) {
  if (phase_ != Phase::kRunning || succeeding_ || std::exchange(restarting_, true)) return;
  actions_.emplace_back(action::Note{concat(reason, "; all workers start again")});
  actions_.emplace_back(action::Stop{.signal = SIGTERM, .after_report = failure_announced_});
  for_each_running(
      [this](WorkerId /*id*/, Worker& worker) { move(worker, worker.standing, Role::kDismissed); });
}

void Membership::reach_and_release_hosts() {
  for (uint32_t index = 0; index < hosts_.size(); ++index) {
    HostState& host = hosts_[index];
    const bool wanted = host.listed && !host.draining && !host.excused && host.banned_until <= now_;
    if (wanted && host.presence == Presence::kAbsent && host.retry_at <= now_) {
      set_presence(host, Presence::kConnecting);
      actions_.emplace_back(action::Connect{index});
    }
    const auto is_empty = [](const Worker& slot) { return slot.standing == Standing::kEmpty; };
    if (!wanted && host.presence == Presence::kReady && std::ranges::all_of(host.workers, is_empty)) {
      set_presence(host, Presence::kClosing);
      actions_.emplace_back(action::Release{index});
    }
  }
}

void Membership::staff() {
  if (phase_ > Phase::kRunning || !closed_because_.empty() || (restarting_ && counts_.running != 0)) return;
  if (!policy_.is_static()) reach_and_release_hosts();
  const bool together = phase_ == Phase::kPreparing || restarting_;
  uint32_t staying = 0;
  std::vector<WorkerId> free;
  for (uint32_t index = 0; index < hosts_.size(); ++index) {
    HostState& host = hosts_[index];
    for (uint32_t slot = 0; slot < host.slots && host.presence == Presence::kReady; ++slot) {
      Worker& worker = host.workers[slot];
      if (is_leaving({index, slot})) continue;
      if (worker.standing != Standing::kEmpty) {
        staying += worker.role == Role::kDismissed ? 0 : 1;
      } else if (!is_set_aside({index, slot}) && worker.not_before <= now_) {
        free.push_back({index, slot});
      }
    }
  }
  if (!policy_.is_static())
    free.resize(std::min<size_t>(free.size(), policy_.max_size - std::min(staying, policy_.max_size)));
  if (together) {
    if (may_start(free.size())) start(free);
  } else if (policy_.on_failure == OnFailure::kRestart) {
    if (!free.empty() && connecting_ == 0) restart(concat(hosts_[free[0].host].name, " has joined"));
  } else {
    if (!free.empty()) start(free);
    if (staying + free.size() < policy_.min_size) return lack_slots(staying + free.size(), policy_.min_size);
    short_since_.reset();
  }
}

// A slot's fate waits until the next generation has shown whether its last worker had made a commit.
bool Membership::is_set_aside(WorkerId id) {
  HostState& host = hosts_[id.host];
  Worker& slot = host.workers[id.slot];
  if (slot.strikes < kMostStrikes) return false;
  if (slot.admitted_at) return true;
  slot.strikes = 0;
  slot.not_before = end_of_cooldown(host);
  actions_.emplace_back(action::Note{concat("slot ", id.slot, " on ", host.name, " is set aside, since ",
                                            kMostStrikes, " workers in a row have failed there")});
  return true;
}

bool Membership::may_start(uint32_t free_slots) {
  if (policy_.is_static()) return connecting_ == 0;
  const uint32_t need = phase_ == Phase::kPreparing ? policy_.first_size : policy_.min_size;
  if (free_slots < need) {
    enough_since_.reset();
    if (connecting_ == 0 || short_since_) lack_slots(free_slots, need);
    return false;
  }
  short_since_.reset();
  enough_since_ = enough_since_.value_or(now_);
  return connecting_ == 0 || now_ - *enough_since_ >= kWaitForStragglers;
}

void Membership::start(const std::vector<WorkerId>& fresh) {
  const bool are_newcomers = policy_.rescales() && generation_ != Generation{};
  action::Start order{.batch = ++batches_, .restarts = restarts_, .as_newcomers = are_newcomers};
  std::set<uint32_t> tags;
  std::vector<WorkerId> planned = fresh;
  for_each_running([&](WorkerId id, const Worker& worker) {
    tags.insert(worker.tag);
    if (worker.role != Role::kDismissed && !is_leaving(id)) planned.push_back(id);
  });
  order.plan = arrange(planned, std::nullopt);

  uint32_t rank = 0;
  uint32_t tag = 0;
  for (const auto& [host, slots] : order.plan) {
    for (const uint32_t slot : slots) {
      Worker& worker = hosts_[host].workers[slot];
      if (worker.standing == Standing::kEmpty) {
        while (tags.contains(tag)) ++tag;
        worker = {.batch = batches_, .rank = rank, .tag = tag++, .strikes = worker.strikes};
        move(worker, Standing::kOutside, are_newcomers ? Role::kNewcomer : Role::kVeteran);
        order.tags[{host, slot}] = worker.tag;
      }
      ++rank;
    }
  }
  if (std::exchange(restarting_, false)) trouble_ = {};
  enough_since_.reset();
  phase_ = Phase::kRunning;
  actions_.emplace_back(std::move(order));
}

void Membership::lack_slots(uint32_t have, uint32_t need) {
  const std::string lack = concat("the job has ", have, " of the ", need, " slots that it needs");
  if (!policy_.discovers && !may_inherit_ && count_usable_slots() < need)
    return give_up(concat(lack, ", and no more can come"));
  if (!short_since_) short_since_ = now_;
  // Nothing is said of a moment without a worker that is being replaced.
  if (now_ - *short_since_ >= 1s && std::exchange(told_of_lack_, *short_since_) != *short_since_) {
    actions_.emplace_back(
        action::Note{concat(lack, ", and waits up to ", seconds_in(policy_.patience), " s for more")});
  }
  if (now_ - *short_since_ > policy_.patience)
    give_up(
        concat(lack, " after ", seconds_in(policy_.patience), " s; add hosts, or raise --elastic-timeout"));
}

}  // namespace roundel::launcher
