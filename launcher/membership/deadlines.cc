#include "launcher/membership/deadlines.h"

#include <algorithm>
#include <utility>

#include "common/concat.h"
#include "common/ranks.h"

namespace roundel::launcher {

void Deadlines::on_tick() {
  // If we were paused ourselves, the workers' messages may be waiting to be read.
  constexpr Duration kLongestTick{1'500};
  const Time last = std::exchange(last_tick_, step_.now).value_or(step_.now);
  const Duration passed = std::min(std::chrono::round<Duration>(step_.now - last), kLongestTick);
  age_ += passed;
  if (!rendezvous_.has_formed()) start_time_ = age_;
  const bool are_any_waiting = slots_.counts().waiting_veterans() != 0;
  if (slots_.counts().starting == 0 && (!are_any_waiting || slots_.counts().awaited == 0)) return;

  std::vector<WorkerId> missing;
  for (const WorkerId id : slots_.running()) {
    WorkerState& worker = slots_[id];
    const bool is_awaited =
        worker.role == Role::kNewcomer || (worker.role == Role::kVeteran && are_any_waiting);
    if (!is_awaited || worker.standing == Standing::kWaiting) continue;
    worker.awaited_for += passed;
    worker.role == Role::kNewcomer ? check_newcomer(id) : missing.push_back(id);
  }
  if (!missing.empty()) check_veterans(missing, passed);
}

void Deadlines::check_newcomer(WorkerId id) {
  // The first workers may still be on their way too.
  if (!knows_start_time_ && slots_.stage >= Stage::kStateSync) return;
  if (!knows_start_time_ && slots_[id].is_spare && !rendezvous_.has_vacancy()) return;
  const Duration limit = policy_.time_to_start() + 3 * start_time_;
  if (slots_[id].awaited_for <= limit) return;
  step_.emit(slots_.show_stacks({id}));
  recovery_.evict(id, concat("it had not joined the job after ", whole_seconds(limit), " s"),
                  !slots_[id].is_spare);
}

bool Deadlines::secure_state(Duration waited) {
  if (slots_.can_do_without([this](WorkerId id) { return slots_[id].standing != Standing::kWaiting; }))
    return true;
  if (!slots_.keeps_ranks) return false;
  const event::Progress* newest = slots_.find_newest_progress();
  if (newest == nullptr)
    return rendezvous_.has_failed() && !slots_.has_holder_besides([](WorkerId /*id*/) { return false; });
  // A worker that is stuck in another library's wait can still write its parts.
  if (waited >= time_to_rejoin()) checkpoints_.save_before_waiting(newest->commit.sequence);
  return !checkpoints_.is_saving() && checkpoints_.newest() >= newest->commit.sequence;
}

std::optional<Duration> Deadlines::limit_for(WorkerId id, bool is_state_safe) const {
  const WorkerState& worker = slots_[id];
  if (!policy_.rescales() || worker.has_finished || (worker.holds_commit && !is_state_safe))
    return policy_.hang_timeout;
  if (!is_state_safe) return policy_.time_to_start();
  return std::min(policy_.hang_timeout.value_or(Duration::max()), time_to_rejoin());
}

void Deadlines::check_veterans(const std::vector<WorkerId>& missing, Duration passed) {
  Duration longest{};
  for (const WorkerId id : missing) longest = std::max(longest, slots_[id].awaited_for);
  const bool is_state_safe = secure_state(longest);
  const bool rejoins = is_state_safe || slots_.find_newest_progress() != nullptr;
  const auto describe = [&](Duration waited, const std::string& who) {
    return rejoins ? concat("the others had waited ", whole_seconds(waited), " s for ", who, " to rejoin")
                   : concat("init has waited ", whole_seconds(waited), " s for ", who, " to call it too");
  };
  std::vector<WorkerId> late;
  for (const WorkerId id : missing) {
    if (slots_[id].awaited_for >= limit_for(id, is_state_safe).value_or(Duration::max())) late.push_back(id);
  }
  const std::optional<Duration> period = policy_.stall_warning;
  if (period && longest / *period != (longest - passed) / *period) {
    step_.emit(action::Note{describe(longest, name_all(missing))});
    if (late.empty()) step_.emit(slots_.show_stacks(missing));
  }
  if (late.empty()) return;
  step_.emit(slots_.show_stacks(late));
  if (!policy_.rescales()) {
    return recovery_.abort_generation(
        concat(describe(longest, name_all(late)), ", which is ", policy_.hang_timeout_name));
  }
  for (const WorkerId id : late) {
    // A step that is longer than all before says nothing of its host.
    const bool has_hung = slots_.keeps_ranks && limit_for(id, is_state_safe) == policy_.hang_timeout;
    recovery_.evict(id,
                    describe(slots_[id].awaited_for, "it") +
                        (has_hung ? concat(", which is ", policy_.hang_timeout_name) : ""),
                    !rejoins);
  }
}

void Deadlines::on_stalled(const event::Stalled& stalled) {
  using enum event::Stalled::Kind;
  if (stalled.generation != rendezvous_.generation() || rendezvous_.has_failed()) return;
  const std::string reason = concat(stalled.reason, ", which is ", policy_.hang_timeout_name);
  std::vector<WorkerId> sick;
  for (uint32_t rank = 0; policy_.rescales() && rank < rendezvous_.size(); ++rank) {
    const std::optional<WorkerId> id = rendezvous_.find_member(rank);
    const bool is_culprit = std::ranges::binary_search(stalled.culprits, rank);
    if (id && (stalled.kind == kDeadlock ? slots_[*id].has_finished
                                         : is_culprit && (stalled.kind == kHang || slots_.is_leaving(*id))))
      sick.push_back(*id);
  }
  if (sick.empty() && stalled.kind == kHang) {
    // One that hangs in the middle of a commit could not write the last checkpoint.
    for (const uint32_t rank : stalled.culprits) {
      const std::optional<WorkerId> id = rendezvous_.find_member(rank);
      // But several may have the only copies of a part.
      if (slots_.keeps_ranks && stalled.culprits.size() > 1) break;
      if (id && slots_.has_holder_besides([&](WorkerId other) { return other == id; }))
        slots_[*id].holds_commit = false;
    }
    return recovery_.abort_generation(reason);
  }
  if (sick.empty() || (stalled.kind == kDeadlock && sick.size() == slots_.counts().veterans)) return;
  if (stalled.kind != kHang) step_.emit(slots_.show_stacks(sick));
  for (const WorkerId id : sick) {
    if (stalled.kind == kHang) recovery_.evict(id, reason, true);
    if (stalled.kind == kOverdue) recovery_.evict(id, "its host is leaving, and " + stalled.reason, false);
    if (stalled.kind == kDeadlock) recovery_.evict(id, "it had finished while others still trained", false);
  }
}

std::string Deadlines::name_all(const std::vector<WorkerId>& workers) const {
  if (workers.size() == 1) return slots_.name_of(workers[0]);
  std::vector<int> ranks;
  ranks.reserve(workers.size());
  for (const WorkerId id : workers) ranks.push_back(static_cast<int>(slots_[id].rank));
  std::ranges::sort(ranks);
  return list_ranks(ranks);
}

}  // namespace roundel::launcher
