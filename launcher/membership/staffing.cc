#include "launcher/membership/staffing.h"

#include <algorithm>
#include <csignal>
#include <set>
#include <utility>

#include "launcher/hosts/host_list.h"
#include "launcher/text/table.h"

namespace roundel::launcher {

void Staffing::staff() {
  if (lifecycle_.is_ending() || (restarting_ && slots_.counts().running != 0)) return;
  if (!policy_.is_static()) connect_and_release_hosts();
  uint32_t staying = 0;
  bool are_some_backing_off = false;
  std::vector<WorkerId> free;
  for (uint32_t index = 0; index < slots_.hosts.size(); ++index) {
    const HostState& host = slots_.hosts[index];
    if (host.presence != Presence::kReady || !slots_.is_wanted(index)) continue;
    for (uint32_t slot = 0; slot < host.slots; ++slot) {
      if (host.workers[slot].standing != Standing::kEmpty) {
        staying += host.workers[slot].role == Role::kDismissed ? 0 : 1;
      } else if (may_use({index, slot})) {
        free.push_back({index, slot});
      } else {
        are_some_backing_off = true;
      }
    }
  }
  const uint32_t size = choose_slots(free, staying);
  if (!are_some_backing_off && !check_room_for_spares(staying + free.size())) return;
  if (is_preparing() || restarting_) {
    if (may_start_all(free.size(), are_some_backing_off)) start(free, size);
  } else if (policy_.on_failure == Policy::OnFailure::kRestart) {
    if (!free.empty() && slots_.counts().connecting == 0)
      restart(slots_.hosts[free[0].host].name + " has joined");
  } else {
    // A spare's start would take cores from the recovery.
    if (rendezvous_.has_formed() && rendezvous_.is_recovering()) free.resize(size - std::min(size, staying));
    if (!free.empty()) start(free, size);
    // Members that no loss has reached may be about to finish.
    const bool stands_still =
        !rendezvous_.has_formed() || slots_.counts().veterans == 0 || slots_.counts().waiting_veterans() != 0;
    if (stands_still && staying + free.size() < policy_.min_size)
      return lack_slots(staying + free.size(), policy_.min_size);
    short_since_.reset();
  }
}

uint32_t Staffing::choose_slots(std::vector<WorkerId>& free, uint32_t staying) const {
  const uint64_t most = policy_.is_static() ? UINT32_MAX : uint64_t{policy_.max_size} + policy_.spares;
  const auto workers =
      static_cast<uint32_t>(std::max<uint64_t>(staying, std::min<uint64_t>(staying + free.size(), most)));
  const uint32_t size = rendezvous_.size_for(workers);
  const auto first_spare = free.begin() + (size - std::min(size, staying));
  if (workers > std::max(size, staying)) {
    // The loss of a member's host should not take the spares too.
    std::vector<bool> has_member(slots_.hosts.size());
    for (const WorkerId id : slots_.running()) {
      if (!slots_[id].is_spare) has_member[id.host] = true;
    }
    std::for_each(free.begin(), first_spare, [&](WorkerId id) { has_member[id.host] = true; });
    std::stable_partition(first_spare, free.end(), [&](WorkerId id) { return !has_member[id.host]; });
  }
  free.resize(workers - staying);
  return size;
}

bool Staffing::check_room_for_spares(uint32_t workers) {
  if (policy_.spares == 0 || slots_.counts().connecting != 0) return true;
  const auto is_ready = [](const HostState& host) { return host.presence == Presence::kReady; };
  if (is_preparing()) {
    // Slots that depend on GPUs are known only now.
    if (policy_.discovers || may_inherit || !std::ranges::all_of(slots_.hosts, is_ready) ||
        workers >= policy_.first_size + policy_.spares)
      return true;
    lifecycle_.fail(event::Fault{policy_.explain_lack_of_slots(workers), kUsageStatus});
    return false;
  }
  const uint32_t spares = workers - rendezvous_.size_for(workers);
  if (spares >= policy_.spares) told_of_few_spares_ = false;
  if (spares < policy_.spares && !rendezvous_.is_recovering() && !std::exchange(told_of_few_spares_, true))
    step_.emit(
        action::Note{concat("the job has slots for ", spares, " of its ", counted(policy_.spares, "spare"))});
  return true;
}

void Staffing::connect_and_release_hosts() {
  for (uint32_t index = 0; index < slots_.hosts.size(); ++index) {
    HostState& host = slots_.hosts[index];
    if (host.presence == Presence::kAbsent && slots_.is_wanted(index) && health_.may_dial(index)) {
      slots_.set_presence(host, Presence::kConnecting);
      step_.emit(action::Connect{index});
    }
    const auto is_empty = [](const WorkerState& slot) { return slot.standing == Standing::kEmpty; };
    if (host.presence == Presence::kReady && std::ranges::all_of(host.workers, is_empty) &&
        !slots_.is_wanted(index)) {
      slots_.set_presence(host, Presence::kClosing);
      step_.emit(action::Release{index});
    }
  }
}

bool Staffing::may_use(WorkerId id) {
  const std::string& name = slots_.hosts[id.host].name;
  if (!health_.ban_if_struck_out(id, name)) return health_.may_start(id);
  step_.emit(action::Note{concat("slot ", id.slot, " on ", name, " is set aside, since ",
                                 HostHealth::kMostStrikes, " workers in a row have failed there")});
  return false;
}

bool Staffing::may_start_all(uint32_t free_slots, bool are_some_backing_off) {
  // For hosts that are still being reached, once there are enough slots to start.
  constexpr Duration kWaitForStragglers{2'000};
  const bool all_are_there = slots_.counts().connecting == 0;
  if (policy_.is_static()) return all_are_there;
  const uint32_t need = is_preparing() ? policy_.first_size : policy_.min_size;
  if (free_slots < need) {
    enough_since_.reset();
    if (all_are_there || short_since_) lack_slots(free_slots, need);
    return false;
  }
  short_since_.reset();
  enough_since_ = enough_since_.value_or(step_.now);
  return (all_are_there && !are_some_backing_off) || step_.now - *enough_since_ >= kWaitForStragglers;
}

void Staffing::start(const std::vector<WorkerId>& fresh, uint32_t size) {
  const bool are_newcomers = policy_.rescales() && rendezvous_.has_formed() && !starts_afresh_;
  action::Start start{.batch = ++batches_, .restarts = restarts_, .as_newcomers = are_newcomers};
  std::set<uint32_t> tags;
  std::vector<WorkerId> planned;
  for (const WorkerId id : slots_.running()) {
    tags.insert(slots_[id].tag);
    if (slots_[id].role != Role::kDismissed && !slots_.is_leaving(id)) planned.push_back(id);
  }
  std::ranges::stable_partition(planned, [this](WorkerId id) { return !slots_[id].is_spare; });
  for (const WorkerId id : fresh) {
    if (planned.size() >= size && policy_.spares != 0) start.spares.insert(id);
    planned.push_back(id);
  }
  if (policy_.spares != 0) planned.resize(size);
  start.plan = slots_.arrange(planned, std::nullopt);

  uint32_t tag = 0;
  const auto employ = [&](WorkerId id, uint32_t rank, bool is_spare) {
    while (tags.contains(tag)) ++tag;
    WorkerState& worker = slots_[id] = {.batch = batches_, .rank = rank, .tag = tag++, .is_spare = is_spare};
    slots_.move(worker, Standing::kOutside, are_newcomers || is_spare ? Role::kNewcomer : Role::kVeteran);
    health_.on_worker_started(id);
    start.tags[id] = worker.tag;
  };
  for (uint32_t rank = 0; const auto& [host, slots] : start.plan) {
    for (const uint32_t slot : slots) {
      if (slots_[{host, slot}].standing == Standing::kEmpty) employ({host, slot}, rank, false);
      ++rank;
    }
  }
  for (const WorkerId id : start.spares) employ(id, 0, true);
  if (std::exchange(restarting_, false)) lifecycle_.survived = {};
  enough_since_.reset();
  lifecycle_.start();
  step_.emit(std::move(start));
}

void Staffing::restart(const std::string& reason) {
  if (!lifecycle_.is_training() || std::exchange(restarting_, true)) return;
  starts_afresh_ = true;
  slots_.current_stage = Stage::kAnyCall;
  step_.emit(action::Note{reason + "; all workers start again"});
  lifecycle_.stop_workers({.signal = SIGTERM, .after_report = rendezvous_.has_failed()});
  for (const WorkerId id : slots_.running()) slots_.move(slots_[id], slots_[id].standing, Role::kDismissed);
}

void Staffing::restart_after_failure(const std::string& reason) {
  restart(concat(reason, " (restart ", ++restarts_, " of ", policy_.max_restarts, ')'));
}

bool Staffing::tolerates_loss() const {
  const bool may_restart =
      policy_.on_failure == Policy::OnFailure::kRestart && restarts_ < policy_.max_restarts;
  return lifecycle_.is_training() && (policy_.rescales() || may_restart);
}

void Staffing::lack_slots(uint32_t have, uint32_t need) {
  const std::string lack = concat("the job has ", have, " of the ", need, " slots that it needs");
  if (can_never_have(need)) return lifecycle_.give_up(lack + ", and no more can come");
  if (policy_.is_queued && have == 0) short_since_.reset();
  const Time since = short_since_.emplace(short_since_.value_or(step_.now));
  const int64_t patience = whole_seconds(policy_.patience);
  // Nothing is said of a moment without a worker that is being replaced.
  if (step_.now - since >= std::chrono::seconds(1) && std::exchange(told_of_lack_, since) != since)
    step_.emit(action::Note{concat(lack, ", and waits up to ", patience, " s for more")});
  if (step_.now - since <= policy_.patience) return;
  lifecycle_.give_up(concat(lack, " after ", patience, " s; ",
                            policy_.hosts_are_pods
                                ? "see with `kubectl get pods` whether pods are pending or were OOMKilled"
                                : "add hosts",
                            ", or raise --elastic-timeout"));
}

bool Staffing::cannot_start() const { return is_preparing() && can_never_have(policy_.first_size); }

bool Staffing::can_never_have(uint32_t slots) const {
  if (policy_.discovers || may_inherit) return false;
  uint32_t usable = 0;
  for (uint32_t index = 0; index < slots_.hosts.size(); ++index) {
    const HostState& host = slots_.hosts[index];
    if (host.cordoned || (is_preparing() && health_.was_lost_since_ready(index))) continue;
    const bool is_uncounted = host.counts_gpus && host.presence != Presence::kReady;
    usable += health_.count_usable(index, is_uncounted ? kMaxSlots : host.workers.size());
  }
  return usable < slots;
}

}  // namespace roundel::launcher
