#include "launcher/membership/rendezvous.h"

#include <algorithm>
#include <deque>
#include <set>
#include <utility>

#include "common/concat.h"
#include "launcher/membership/coverage.h"
#include "launcher/text/table.h"

namespace roundel::launcher {

void Rendezvous::inherit(const event::Inherited& inherited) {
  epoch_ = inherited.epoch;
  if (inherited.workers.empty()) return;
  generation_ = inherited.generation;
  size_ = settled_size_ = inherited.size;
  for (const event::Inherited::Worker& worker : inherited.workers) {
    if (worker.rank) members_[*worker.rank] = worker.id;
  }
}

std::optional<WorkerId> Rendezvous::find_member(uint32_t rank) const {
  const auto member = members_.find(rank);
  const WorkerState* worker = member == members_.end() ? nullptr : slots_.find_running(member->second);
  return worker != nullptr && worker->role == Role::kVeteran ? std::optional(member->second) : std::nullopt;
}

uint32_t Rendezvous::size_for(uint32_t workers) const {
  if (policy_.spares == 0) return workers;
  const uint32_t rest = workers - std::min(workers, policy_.spares);
  return std::min({workers, policy_.max_size, std::max(rest, size_to_keep())});
}

bool Rendezvous::is_recovering() const {
  // The first step is a part of it.
  constexpr Duration kFirstStep{500};
  return first_departure_ || !resumed_at_ || step_.now - *resumed_at_ < kFirstStep;
}

void Rendezvous::announce_departure(WorkerId id, const std::string& reason, bool orderly) {
  if (!has_formed() || has_failed_ || (orderly && first_departure_)) return;
  if (!first_departure_) first_departure_ = {id, reason};
  has_failed_ = !orderly;
  // A stall names no rank of its own, and the slot that stands for it may be no member.
  step_.emit(action::Abort{generation_, std::min(slots_[id].rank, size_ - 1), reason, orderly});
}

void Rendezvous::announce_change() {
  // A host's workers start together, and should cost one rescale together.
  constexpr Duration kWaitForOtherNewcomers{1'000};
  const bool may_grow = size_for(settled_size_ + slots_.counts().standby) > settled_size_;
  standby_since_ = may_grow ? standby_since_.value_or(step_.now) : std::optional<Time>();
  const bool grows = standby_since_ &&
                     (slots_.counts().starting == 0 || step_.now - *standby_since_ >= kWaitForOtherNewcomers);
  if (slots_.counts().awaited == 0 || !(grows || has_leaving_member_) || !has_formed() ||
      std::exchange(change_announced_, true))
    return;
  changes_.begin();
  step_.emit(action::Change{generation_});
}

void Rendezvous::announce_spares() {
  if (slots_.counts().standby < policy_.spares) spares_announced_ = false;
  // Before the job has a state, a spare may still have a part of its program to run.
  if (policy_.spares == 0 || slots_.counts().standby != policy_.spares || first_departure_ || !resumed_at_ ||
      change_announced_ || standby_since_ || slots_.current_stage < Stage::kStateSync ||
      std::exchange(spares_announced_, true))
    return;
  step_.emit(
      action::Note{concat(counted(policy_.spares, "spare"), policy_.spares == 1 ? " is" : " are", " ready")});
}

void Rendezvous::dismiss(WorkerId id, const std::string& reason) {
  const bool is_waiting = slots_[id].standing == Standing::kWaiting;
  if (slots_[id].is_spare && !is_waiting) {
    step_.emit(action::Kill{id, reason});
  } else {
    step_.emit(action::Dismiss{id, reason, is_waiting, slots_[id].is_spare});
  }
  slots_.move(slots_[id], Standing::kOutside, Role::kDismissed);
  slots_[id].holds_commit = false;
}

// A program that saves its model on SIGTERM must not do so in a spare, which has not trained.
void Rendezvous::kill_spares() {
  for (const WorkerId id : slots_.running()) {
    if (!slots_[id].is_spare || slots_[id].role == Role::kDismissed) continue;
    slots_.move(slots_[id], Standing::kOutside);
    dismiss(id, "the workers are being stopped");
  }
}

bool Rendezvous::defer_if_too_early(WorkerId id, Stage stage) {
  WorkerState& worker = slots_[id];
  if (worker.progress.stage == Stage::kUnknown || worker.progress.stage >= stage || worker.holds_commit)
    return false;
  step_.emit(action::Refuse{id, "the job is further on", true});
  slots_.move(worker, Standing::kOutside, Role::kNewcomer);
  return true;
}

WorkerId Rendezvous::find_newest_holder() const {
  return std::ranges::max(slots_.running(), {}, [this](WorkerId id) {
    const WorkerState& worker = slots_[id];
    return std::tuple(worker.standing == Standing::kWaiting && worker.role != Role::kDismissed,
                      worker.role == Role::kVeteran, worker.progress.commit, worker.progress.stage,
                      !slots_.is_leaving(id), -int64_t{worker.rank});
  });
}

Rendezvous::Candidates Rendezvous::gather_candidates(WorkerId holder) {
  Stage stage = Stage::kUnknown;
  for (const WorkerId id : slots_.running()) {
    if (policy_.rescales() && slots_[id].role == Role::kVeteran)
      stage = std::max(stage, slots_[id].progress.stage);
  }
  Candidates candidates;
  slots_.keeps_ranks = false;
  for (const WorkerId id : slots_.running()) {
    const WorkerState& worker = slots_[id];
    if (worker.standing != Standing::kWaiting || worker.role == Role::kDismissed) continue;
    slots_.keeps_ranks = slots_.keeps_ranks || worker.progress.keeps_ranks;
    if (slots_.is_leaving(id)) {
      candidates.leaving.push_back(id);
    } else if (id == holder || !defer_if_too_early(id, stage)) {
      (worker.role == Role::kVeteran ? candidates.staying : candidates.newcomers).push_back(id);
    }
  }
  return candidates;
}

size_t Rendezvous::find_needed(Candidates& candidates, WorkerId holder) const {
  std::vector<WorkerId>& leaving = candidates.leaving;
  std::set<WorkerId> needed{holder};
  if (slots_.keeps_ranks && slots_[holder].holds_commit && !leaving.empty()) {
    Coverage coverage(slots_[holder].progress);
    for (const WorkerId id : candidates.staying) coverage.add(slots_[id].progress);
    needed.clear();
    for (const WorkerId id : leaving) {
      if (coverage.add(slots_[id].progress)) needed.insert(id);
    }
    // The workers may yet put an older commit together.
    if (!coverage.is_whole()) return leaving.size();
  }
  return leaving.size() -
         std::ranges::stable_partition(leaving, [&](WorkerId id) { return needed.contains(id); }).size();
}

std::vector<WorkerId> Rendezvous::select_members(WorkerId holder) {
  Candidates candidates = gather_candidates(holder);
  size_t needed = find_needed(candidates, holder);
  auto& [staying, leaving, newcomers] = candidates;
  const auto available = static_cast<uint32_t>(staying.size() + newcomers.size());
  const bool are_enough = !policy_.rescales() || available >= policy_.min_size;
  const auto settled_size = std::max<uint32_t>(size_for(available), staying.size());
  size_t room = settled_size - staying.size();
  if (are_enough && slots_.keeps_ranks && needed != 0 && available + leaving.size() >= size_) {
    // The size stays while the parts are passed on, and so do the ranks. Somebody must be there to take them.
    const size_t lost = size_ - std::min<size_t>(size_, staying.size() + needed);
    room = std::max<size_t>(std::min(room, lost), staying.empty() ? 1 : 0);
    needed = std::min(leaving.size(), needed + lost - std::min(lost, room));
  }
  for (size_t i = 0; i < leaving.size(); ++i) {
    const std::string reason = slots_.hosts[leaving[i].host].name + " has left the job";
    // It has stayed to pass its state on, so the news of its leaving has been logged already.
    if (i >= needed && changes_.first().empty()) changes_.add(reason);
    i < needed ? staying.push_back(leaving[i]) : dismiss(leaving[i], reason);
  }
  if (!are_enough) return {};
  settled_size_ = settled_size;
  return give_ranks(std::move(staying), std::move(newcomers), room, holder);
}

std::vector<WorkerId> Rendezvous::give_ranks(std::vector<WorkerId> veterans, std::vector<WorkerId> newcomers,
                                             size_t room, WorkerId holder) {
  Ranks survivors;
  for (const WorkerId id : veterans) {
    if (slots_.keeps_ranks && slots_[id].admitted_at) survivors[slots_[id].rank] = id;
  }
  if (survivors.size() == veterans.size() && veterans.size() + room == size_)
    return fill_lost_ranks(size_, std::move(survivors), members_, newcomers);

  // Those on other hosts than the members' make the better spares.
  std::ranges::stable_partition(newcomers,
                                [this](WorkerId id) { return slots_.hosts[id.host].seniority != 0; });
  veterans.insert(veterans.end(), newcomers.begin(), newcomers.begin() + static_cast<ptrdiff_t>(room));
  std::map<uint32_t, std::deque<WorkerId>> survivors_by_host;
  // A host stands where its first survivor did.
  for (HostState& host : slots_.hosts) host.seniority = survivors.empty() ? host.seniority : 0;
  for (const auto& [rank, id] : survivors) {
    if (!survivors_by_host.contains(id.host)) slots_.hosts[id.host].seniority = rank + 1;
    survivors_by_host[id.host].push_back(id);
  }
  const bool puts_holder_first = policy_.rescales() && !slots_.keeps_ranks;
  std::vector<WorkerId> members;
  for (const auto& [host, slots] :
       slots_.arrange(veterans, puts_holder_first ? std::optional(holder) : std::nullopt)) {
    for (const uint32_t slot : slots) {
      members.push_back({host, slot});
      if (survivors.empty() || slots_[members.back()].role != Role::kVeteran) continue;
      members.back() = survivors_by_host[host].front();
      survivors_by_host[host].pop_front();
    }
  }
  return members;
}

void Rendezvous::log_admission(WorkerId id, uint32_t rank, bool grows) {
  const std::string& host = slots_.hosts[id.host].name;
  if (slots_[id].is_spare && !grows && !changes_.first().empty()) return changes_.add_spare(rank, host);
  changes_.add(concat("rank ", rank, " on ", host, " joined"));
}

void Rendezvous::form(const std::vector<WorkerId>& members, uint64_t sequence) {
  const bool is_first = !has_formed();
  const bool grows = members.size() > size_;
  generation_ = {epoch_, generation_.counter + 1};
  for (HostState& host : slots_.hosts) host.seniority = 0;
  size_ = 0;
  members_.clear();
  action::Form form{generation_};
  bool keeps_state = false;
  has_leaving_member_ = false;
  for (const WorkerId id : members) {
    WorkerState& worker = slots_[id];
    has_leaving_member_ = has_leaving_member_ || slots_.is_leaving(id);
    if (slots_.keeps_ranks && slots_.is_leaving(id)) form.leaving.insert(id);
    if (size_ == 0 || members[size_ - 1].host != id.host ||
        form.leaving.contains(members[size_ - 1]) != form.leaving.contains(id))
      form.ring.push_back({id.host, {}});
    form.ring.back().slots.push_back(id.slot);
    if (slots_.hosts[id.host].seniority == 0) slots_.hosts[id.host].seniority = size_ + 1;

    if (worker.role == Role::kNewcomer) log_admission(id, size_, grows);
    changes_.add_steps_lost(worker.progress.steps_lost);
    keeps_state = keeps_state || worker.progress.keeps_state;
    slots_.move(worker, Standing::kMember, Role::kVeteran);
    members_[size_] = id;
    worker.rank = size_++;
    worker.is_spare = false;
    worker.awaited_for = {};
    worker.blame = Verdict::Blame::kOwn;
    worker.context.clear();
    worker.admitted_at = worker.admitted_at.value_or(sequence);
  }
  for (const WorkerId id : policy_.spares == 0 ? std::vector<WorkerId>() : slots_.running()) {
    if (slots_[id].role == Role::kNewcomer && slots_[id].standing == Standing::kWaiting)
      slots_[id].is_spare = true;
  }
  first_departure_.reset();
  standby_since_.reset();
  resumed_at_ = keeps_state ? std::nullopt : std::optional(step_.now);
  has_failed_ = change_announced_ = false;
  step_.emit(std::move(form));
  if (is_first || !keeps_state) changes_.report(size_);
}

}  // namespace roundel::launcher
