#include "launcher/membership/rendezvous.h"

#include <algorithm>
#include <utility>

#include "common/concat.h"

namespace roundel::launcher {

void Rendezvous::inherit(const event::Inherited& inherited) {
  epoch_ = inherited.epoch;
  if (inherited.workers.empty()) return;
  generation_ = inherited.generation;
  size_ = inherited.size;
  for (const event::Inherited::Worker& worker : inherited.workers) {
    if (worker.rank) members_[*worker.rank] = worker.id;
  }
}

std::optional<WorkerId> Rendezvous::find_member(uint32_t rank) const {
  const auto member = members_.find(rank);
  const WorkerState* worker = member == members_.end() ? nullptr : slots_.find_running(member->second);
  return worker != nullptr && worker->role == Role::kVeteran ? std::optional(member->second) : std::nullopt;
}

void Rendezvous::announce_departure(WorkerId id, const std::string& reason, bool orderly) {
  if (!has_formed() || has_failed_ || (orderly && first_departure_)) return;
  if (!first_departure_) first_departure_ = {id, reason};
  has_failed_ = !orderly;
  // A stall names no rank of its own, and the slot that stands for it may be no member.
  step_.emit(action::Abort{generation_, std::min(slots_[id].rank, size_ - 1), reason, orderly});
}

void Rendezvous::announce_change() {
  if (slots_.counts().awaited == 0) return;
  if (slots_.counts().standby == 0) standby_since_.reset();
  if (!(are_newcomers_ready() || has_leaving_member_) || !has_formed() ||
      std::exchange(change_announced_, true))
    return;
  changes_.begin();
  step_.emit(action::Change{generation_});
}

void Rendezvous::dismiss(WorkerId id, const std::string& reason) {
  step_.emit(action::Dismiss{id, reason, slots_[id].standing == Standing::kWaiting});
  slots_.move(slots_[id], Standing::kOutside, Role::kDismissed);
  slots_[id].holds_commit = false;
}

bool Rendezvous::defer_if_too_early(WorkerId id, Stage stage) {
  WorkerState& worker = slots_[id];
  if (worker.progress.stage == Stage::kUnknown || worker.progress.stage >= stage || worker.holds_commit)
    return false;
  step_.emit(action::Refuse{id, "the job is further on", true});
  slots_.move(worker, Standing::kOutside, Role::kNewcomer);
  return true;
}

bool Rendezvous::are_newcomers_ready() const {
  // A host's workers start together, and should cost one rescale together.
  constexpr Duration kWaitForOtherNewcomers{1'000};
  return standby_since_ &&
         (slots_.counts().starting == 0 || step_.now - *standby_since_ >= kWaitForOtherNewcomers);
}

WorkerId Rendezvous::find_newest_holder() const {
  return std::ranges::max(slots_.running(), {}, [this](WorkerId id) {
    const WorkerState& worker = slots_[id];
    return std::tuple(worker.standing == Standing::kWaiting && worker.role != Role::kDismissed,
                      worker.role == Role::kVeteran, worker.progress.commit, worker.progress.stage,
                      !slots_.is_leaving(id), -int64_t{worker.rank});
  });
}

std::vector<WorkerId> Rendezvous::select_members(WorkerId holder) {
  Stage stage = Stage::kUnknown;
  for (const WorkerId id : slots_.running()) {
    if (policy_.rescales() && slots_[id].role == Role::kVeteran)
      stage = std::max(stage, slots_[id].progress.stage);
  }
  std::vector<WorkerId> members;
  for (const WorkerId id : slots_.running()) {
    if (slots_[id].standing != Standing::kWaiting || slots_[id].role == Role::kDismissed) continue;
    if (id != holder && slots_.is_leaving(id)) {
      const std::string reason = slots_.hosts[id.host].name + " has left the job";
      // It has stayed to pass its state on, so the news of its leaving has been logged already.
      if (changes_.first().empty()) changes_.add(reason);
      dismiss(id, reason);
    } else if (id == holder || !defer_if_too_early(id, stage)) {
      members.push_back(id);
    }
  }
  if (policy_.rescales() && members.size() - (slots_.is_leaving(holder) ? 1 : 0) < policy_.min_size)
    return {};
  return members;
}

void Rendezvous::form(const std::vector<WorkerId>& members, WorkerId holder, uint64_t sequence) {
  auto ring = slots_.arrange(members, policy_.rescales() ? std::optional(holder) : std::nullopt);
  const bool is_first = !has_formed();
  generation_ = {epoch_, generation_.counter + 1};
  for (HostState& host : slots_.hosts) host.seniority = 0;
  size_ = 0;
  members_.clear();
  bool keeps_state = false;
  for (uint64_t seniority = 0; const auto& [index, slots] : ring) {
    HostState& host = slots_.hosts[index];
    host.seniority = ++seniority;
    for (const uint32_t slot : slots) {
      WorkerState& worker = host.workers[slot];
      if (worker.role == Role::kNewcomer) changes_.add(concat("rank ", size_, " on ", host.name, " joined"));
      changes_.add_steps_lost(worker.progress.steps_lost);
      keeps_state = keeps_state || worker.progress.keeps_state;
      slots_.move(worker, Standing::kMember, Role::kVeteran);
      members_[size_] = {index, slot};
      worker.rank = size_++;
      worker.awaited_for = {};
      worker.blame = Verdict::Blame::kOwn;
      worker.context.clear();
      worker.admitted_at = worker.admitted_at.value_or(sequence);
    }
  }
  first_departure_.reset();
  standby_since_.reset();
  has_failed_ = change_announced_ = false;
  has_leaving_member_ = slots_.is_leaving(holder);
  step_.emit(action::Form{generation_, std::move(ring)});
  if (is_first || !keeps_state) changes_.report(size_);
}

}  // namespace roundel::launcher
