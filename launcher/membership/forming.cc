// The part of Membership that ends one generation and forms the next.
#include <algorithm>
#include <utility>

#include "common/concat.h"
#include "launcher/membership/membership.h"
#include "launcher/membership/ring_order.h"

namespace roundel::launcher {
namespace {

using namespace std::chrono_literals;

// A host's workers start together, and should cost one rescale together.
constexpr Duration kWaitForOtherNewcomers = 1s;
constexpr uint32_t kMostFruitlessFaults = 2;

}  // namespace

void Membership::handle(const event::Joined& joined) {
  Worker* worker = find_running(joined.worker);
  // A member's Joined crossed the formation on its way, and its agent has given it that generation.
  if (worker == nullptr || worker->standing != Standing::kOutside) return;
  move(*worker, Standing::kWaiting);
  worker->progress = joined.progress;
  if (worker->role == Role::kDismissed)
    return restarting_ ? void() : dismiss(joined.worker, "this worker is no longer needed");
  if (!closed_because_.empty()) return refuse(joined.worker);
  if (worker->role == Role::kNewcomer && !standby_since_) standby_since_ = now_;
}

void Membership::handle(const event::Resumed& resumed) {
  if (resumed.generation != generation_) return;
  if (resumed.from_disk)
    actions_.emplace_back(action::Note{concat("resumed from the checkpoint of commit ", resumed.sequence)});
  report_change(concat(" from commit ", resumed.sequence), resumed.nccl_ms);
}

void Membership::handle(const event::Inherited& inherited) {
  if (phase_ != Phase::kPreparing) return;
  settings_.epoch = inherited.epoch;
  may_inherit_ = false;
  if (inherited.workers.empty()) {
    if (last_loss_ && cannot_start())
      handle(event::Fault{.reason = last_loss_->reason, .host = last_loss_->host, .is_final = true});
    return;
  }
  phase_ = Phase::kRunning;
  generation_ = inherited.generation;
  size_ = inherited.size;
  uint64_t seniority = 0;
  for (const auto& [index, slots] : inherited.hosts) {
    HostState& host = hosts_.at(index);
    set_presence(host, Presence::kReady);
    set_slots(host, slots);
    host.seniority = ++seniority;
  }
  WorkerId some_member;
  for (const auto& [id, tag, batch, rank, is_dismissed] : inherited.workers) {
    std::vector<Worker>& slots = hosts_.at(id.host).workers;
    slots.resize(std::max<size_t>(slots.size(), id.slot + 1));
    Worker& worker = slots[id.slot] = {.batch = batch, .rank = rank.value_or(0), .tag = tag};
    batches_ = std::max(batches_, batch);
    if (rank) {
      move(worker, Standing::kMember, Role::kVeteran);
      worker.admitted_at = 0;
      some_member = id;
    } else {
      move(worker, Standing::kOutside, is_dismissed ? Role::kDismissed : Role::kNewcomer);
    }
  }
  actions_.emplace_back(action::Note{concat("took over the job, with ", counts_.veterans, " of its ", size_,
                                            " workers, in generation ", generation_.counter)});
  for (const auto& [index, slots] : inherited.hosts)
    let_go(index, concat(hosts_[index].name, " is no longer listed"));
  if (inherited.loss.empty()) return;
  note_change(inherited.loss, true);
  // An Abort that is not orderly ends every wait, whichever rank it names.
  announce_departure(some_member, inherited.loss, false);
}

void Membership::handle(const event::Reconsidered& reconsidered) {
  may_inherit_ = true;
  for (const uint32_t index : reconsidered.hosts) {
    set_presence(hosts_.at(index), Presence::kClosing);
    hosts_[index].last_heard.reset();
    hosts_[index].lost = true;
    actions_.emplace_back(action::Drop{index});
  }
}

void Membership::advance() {
  if (phase_ == Phase::kFinished || !closed_because_.empty() || restarting_) return;
  if (counts_.awaited == 0) {
    if (counts_.veterans != 0 &&
        counts_.veterans + counts_.standby >= (policy_.rescales() ? policy_.min_size : 0))
      try_to_form();
    return;
  }
  if (counts_.standby == 0) standby_since_.reset();
  const bool admits =
      standby_since_ && (counts_.starting == 0 || now_ - *standby_since_ >= kWaitForOtherNewcomers);
  if ((admits || change_wanted_) && generation_ != Generation{} && !std::exchange(change_announced_, true)) {
    if (!changes_) changes_ = {.since = now_};
    actions_.emplace_back(action::Change{generation_});
  }
}

// Of those that hold the newest commit: one that stays if there is one, and the lowest rank.
std::optional<WorkerId> Membership::find_newest_holder() {
  std::optional<WorkerId> best;
  const auto merit = [this](WorkerId id) {
    const Worker& worker = hosts_[id.host].workers[id.slot];
    return std::tuple(worker.progress.commit, !is_leaving(id), -int64_t{worker.rank});
  };
  for_each_running([&](WorkerId id, const Worker& worker) {
    if (worker.role == Role::kVeteran && (!best || merit(id) > merit(*best))) best = id;
  });
  return best;
}

// Returns whether the job can go on.
bool Membership::learn_from_last_generation(const Commit& newest) {
  if (newest == Commit{} && newest_ != Commit{}) {
    give_up("no worker that holds the state is left");
    return false;
  }
  if (newest.sequence > newest_.sequence) fruitless_faults_ = 0;
  newest_ = newest;
  for (HostState& host : hosts_) {
    for (Worker& slot : host.workers) {
      if (slot.standing != Standing::kEmpty || !slot.admitted_at) continue;
      if (slot.failed && newest.sequence > *slot.admitted_at) {
        slot.strikes = 1;
        slot.not_before = std::min(slot.not_before, now_);
      }
      slot.admitted_at.reset();
    }
  }

  // Such as a link that is down between two hosts which we both reach. One of them must go.
  const std::optional<Departure> fault = std::exchange(fault_, std::nullopt);
  if (!fault || trouble_.failed() || ++fruitless_faults_ < kMostFruitlessFaults) return true;
  fruitless_faults_ = 0;
  const uint32_t on_that_host =
      std::ranges::count(hosts_[fault->worker.host].workers, Standing::kWaiting, &Worker::standing);
  if (counts_.veterans + counts_.standby - on_that_host < policy_.min_size) {
    give_up(fault->reason);
    return false;
  }
  ban(fault->worker.host);
  return true;
}

void Membership::try_to_form() {
  const Commit newest = [this] {
    const WorkerId holder = *find_newest_holder();
    return hosts_[holder.host].workers[holder.slot].progress.commit;
  }();
  if (policy_.rescales() && !learn_from_last_generation(newest)) return;

  // If only a worker that is to leave has the state, it stays for one more generation, to pass that on.
  const WorkerId holder = *find_newest_holder();
  std::vector<WorkerId> members;
  for_each_running([&](WorkerId id, const Worker& worker) {
    if (worker.standing != Standing::kWaiting || worker.role == Role::kDismissed) return;
    if (id != holder && is_leaving(id)) return dismiss(id, concat(hosts_[id.host].name, " has left the job"));
    members.push_back(id);
  });
  const bool hands_over = is_leaving(holder);
  if (policy_.rescales() && members.size() - (hands_over ? 1 : 0) < policy_.min_size) return;
  if (policy_.rescales() && policy_.reset_limit && generation_.counter > *policy_.reset_limit) {
    return give_up(
        concat("the job has changed more often than --reset-limit ", *policy_.reset_limit, " allows"));
  }
  form(arrange(members, policy_.rescales() ? std::optional(holder) : std::nullopt));
  change_wanted_ = hands_over;
  if (hands_over) advance();
}

std::vector<action::Form::Member> Membership::arrange(const std::vector<WorkerId>& workers,
                                                      std::optional<WorkerId> first) const {
  std::vector<RingCandidate> candidates;
  candidates.reserve(workers.size());
  for (const WorkerId id : workers) {
    const HostState& host = hosts_[id.host];
    candidates.push_back({id, host.seniority == 0 ? UINT64_MAX : host.seniority, host.rack});
  }
  return order_ring(std::move(candidates), first);
}

void Membership::form(std::vector<action::Form::Member> ring) {
  const bool is_first = generation_ == Generation{};
  generation_ = {settings_.epoch, generation_.counter + 1};
  for (HostState& host : hosts_) host.seniority = 0;
  size_ = 0;
  bool keeps_state = false;
  uint64_t seniority = 0;
  for (const auto& [index, slots] : ring) {
    HostState& host = hosts_[index];
    host.seniority = ++seniority;
    for (const uint32_t slot : slots) {
      Worker& worker = host.workers[slot];
      if (worker.role == Role::kNewcomer) note_change(concat("rank ", size_, " on ", host.name, " joined"));
      if (changes_) changes_->steps_lost = std::max(changes_->steps_lost, worker.progress.steps_lost);
      keeps_state = keeps_state || worker.progress.keeps_state;
      move(worker, Standing::kMember, Role::kVeteran);
      worker.rank = size_++;
      worker.blame = Verdict::Blame::kOwn;
      worker.context.clear();
      worker.admitted_at = worker.admitted_at.value_or(newest_.sequence);
    }
  }
  first_departure_.reset();
  standby_since_.reset();
  failure_announced_ = change_announced_ = false;
  trouble_ = {};
  actions_.emplace_back(action::Form{generation_, std::move(ring)});
  if (is_first || !keeps_state) report_change("");
}

void Membership::note_change(const std::string& what, bool is_failure) {
  if (!changes_) changes_ = {.since = now_};
  changes_->has_failure = changes_->has_failure || is_failure;
  if (changes_->first.empty()) {
    changes_->first = what;
  } else {
    ++changes_->more;
  }
}

void Membership::report_change(const std::string& resumption, uint64_t nccl_ms) {
  const std::optional<Changes> changes = std::exchange(changes_, std::nullopt);
  if (!changes || changes->first.empty()) return;
  const auto count = [](uint32_t number, const char* noun) {
    return concat(number, ' ', noun, number == 1 ? "" : "s");
  };
  const Duration taken = std::chrono::duration_cast<Duration>(now_ - changes->since);
  actions_.emplace_back(action::Note{
      concat(changes->first,
             changes->more == 0 ? "" : concat(" (and ", count(changes->more, "more change"), ')'),
             "; going on with ", count(size_, "worker"), resumption,
             resumption.empty() ? "" : concat(", ", count(changes->steps_lost, "step"), " lost,"), " after ",
             taken.count(), " ms", nccl_ms == 0 ? "" : concat(" (", nccl_ms, " ms for NCCL)")),
      changes->has_failure ? std::optional(taken) : std::nullopt});
}

void Membership::refuse(WorkerId id) {
  Worker& worker = hosts_[id.host].workers[id.slot];
  // Only a job that has finished gives a veteran no reason to complain.
  if (policy_.rescales() && (worker.role == Role::kNewcomer || !verdict_.failed()))
    return dismiss(id, "the job has ended");
  move(worker, Standing::kOutside);
  worker.blame = Verdict::Blame::kConsequence;
  worker.context = closed_because_;
  actions_.emplace_back(action::Refuse{id, concat("the workers cannot all join: ", closed_because_)});
}

void Membership::dismiss(WorkerId id, const std::string& reason) {
  Worker& worker = hosts_[id.host].workers[id.slot];
  actions_.emplace_back(action::Dismiss{id, reason, worker.standing == Standing::kWaiting});
  move(worker, Standing::kOutside, Role::kDismissed);
}

void Membership::close_doors(const std::string& reason) {
  if (!closed_because_.empty()) return;
  closed_because_ = reason;
  for_each_running([this](WorkerId id, const Worker& worker) {
    const bool is_waiting = worker.standing == Standing::kWaiting && worker.role == Role::kVeteran;
    if (is_waiting || worker.role == Role::kNewcomer) refuse(id);
  });
}

// Two announcements a generation at most, so that a job's end costs messages in proportion to its hosts.
void Membership::announce_departure(WorkerId id, const std::string& reason, bool orderly) {
  if (generation_ == Generation{} || failure_announced_ || (orderly && first_departure_)) return;
  if (!first_departure_) first_departure_ = {id, reason};
  failure_announced_ = !orderly;
  // A stall names no rank of its own, and the slot that stands for it may be no member.
  const uint32_t rank = std::min(hosts_[id.host].workers[id.slot].rank, size_ - 1);
  actions_.emplace_back(action::Abort{generation_, rank, reason, orderly});
}

}  // namespace roundel::launcher
