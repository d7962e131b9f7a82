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
  const SlotTable::Counts& counts = slots_.counts();
  if (counts.awaited == 0) return;
  if (counts.standby == 0) standby_since_.reset();
  const bool admits =
      standby_since_ && (counts.starting == 0 || step_.now - *standby_since_ >= kWaitForOtherNewcomers);
  if (!(admits || has_leaving_member_) || !has_formed() || std::exchange(change_announced_, true)) return;
  changes_.begin();
  step_.emit(action::Change{generation_});
}

void Rendezvous::dismiss(WorkerId id, const std::string& reason) {
  step_.emit(action::Dismiss{id, reason, slots_[id].standing == Standing::kWaiting});
  slots_.move(slots_[id], Standing::kOutside, Role::kDismissed);
}

bool Rendezvous::is_due() const {
  const SlotTable::Counts& counts = slots_.counts();
  return counts.awaited == 0 && counts.veterans != 0 &&
         (!policy_.rescales() || counts.veterans + counts.standby >= policy_.min_size);
}

WorkerId Rendezvous::find_newest_holder() const {
  return std::ranges::max(slots_.running(), {}, [this](WorkerId id) {
    const WorkerState& worker = slots_[id];
    return std::tuple(worker.role == Role::kVeteran, worker.progress.commit, !slots_.is_leaving(id),
                      -int64_t{worker.rank});
  });
}

std::vector<WorkerId> Rendezvous::select_members(WorkerId holder) {
  std::vector<WorkerId> members;
  for (const WorkerId id : slots_.running()) {
    if (slots_[id].standing != Standing::kWaiting || slots_[id].role == Role::kDismissed) continue;
    if (id != holder && slots_.is_leaving(id)) {
      dismiss(id, slots_.hosts[id.host].name + " has left the job");
    } else {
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
      worker.rank = size_++;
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
