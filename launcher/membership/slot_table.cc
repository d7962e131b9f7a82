#include "launcher/membership/slot_table.h"

#include <algorithm>

#include "common/concat.h"
#include "launcher/membership/coverage.h"
#include "launcher/membership/ring_order.h"

namespace roundel::launcher {

WorkerState* SlotTable::find_running(WorkerId id) {
  const bool exists = id.slot < hosts.at(id.host).workers.size();
  return exists && (*this)[id].standing != Standing::kEmpty ? &(*this)[id] : nullptr;
}

std::vector<WorkerId> SlotTable::running() const {
  std::vector<WorkerId> ids;
  ids.reserve(counts_.running);
  for (uint32_t host = 0; host < hosts.size(); ++host) {
    for (uint32_t slot = 0; slot < hosts[host].workers.size(); ++slot) {
      if (hosts[host].workers[slot].standing != Standing::kEmpty) ids.push_back({host, slot});
    }
  }
  return ids;
}

bool SlotTable::is_wanted(uint32_t host) const {
  return hosts[host].listed && !hosts[host].draining && !hosts[host].cordoned && !health_.is_banned(host);
}

std::string SlotTable::name_of(WorkerId id) const {
  const WorkerState& worker = hosts[id.host].workers[id.slot];
  if (worker.role != Role::kNewcomer) return concat("rank ", worker.rank, " on ", hosts[id.host].name);
  return concat(worker.is_spare ? "the spare" : "the newcomer", " in slot ", id.slot, " on ",
                hosts[id.host].name);
}

action::ShowStacks SlotTable::show_stacks(const std::vector<WorkerId>& workers) const {
  constexpr size_t kMostWorkers = 4;
  action::ShowStacks show;
  for (size_t i = 0; i < std::min(workers.size(), kMostWorkers); ++i)
    show.names[workers[i]] = name_of(workers[i]);
  return show;
}

bool SlotTable::has_holder_besides(const std::function<bool(WorkerId)>& is_excluded) const {
  return std::ranges::any_of(running(), [&](WorkerId id) {
    return hosts[id.host].workers[id.slot].holds_commit && !is_excluded(id);
  });
}

const event::Progress* SlotTable::find_newest_progress() const {
  const event::Progress* newest = nullptr;
  for (const WorkerId id : running()) {
    const WorkerState& worker = hosts[id.host].workers[id.slot];
    if (worker.standing != Standing::kWaiting || !worker.holds_commit) continue;
    if (newest == nullptr || worker.progress.commit > newest->commit) newest = &worker.progress;
  }
  return newest;
}

bool SlotTable::can_do_without(const std::function<bool(WorkerId)>& is_excluded) const {
  if (!keeps_ranks) return has_holder_besides(is_excluded);
  const event::Progress* newest = find_newest_progress();
  if (newest == nullptr) return false;
  Coverage coverage(*newest);
  for (const WorkerId id : running()) {
    const WorkerState& worker = hosts[id.host].workers[id.slot];
    if (worker.standing == Standing::kWaiting && worker.holds_commit && !is_excluded(id))
      coverage.add(worker.progress);
  }
  return coverage.is_whole();
}

std::vector<action::Form::Member> SlotTable::arrange(const std::vector<WorkerId>& workers,
                                                     std::optional<WorkerId> first) const {
  std::vector<RingCandidate> candidates;
  candidates.reserve(workers.size());
  for (const WorkerId id : workers) {
    const HostState& host = hosts[id.host];
    const uint64_t seniority = host.seniority == 0 ? UINT64_MAX : host.seniority;
    candidates.push_back({id, host.ranks.empty() ? seniority : host.ranks.at(id.slot), host.rack});
  }
  return order_ring(std::move(candidates), first);
}

void SlotTable::move(WorkerState& worker, Standing standing, std::optional<Role> role) {
  const auto count = [&](int one) {
    if (worker.standing == Standing::kEmpty) return;
    const bool is_waiting = worker.standing == Standing::kWaiting;
    counts_.running += one;
    if (worker.role == Role::kVeteran) counts_.veterans += one;
    if (worker.role == Role::kVeteran && !is_waiting) counts_.awaited += one;
    if (worker.role == Role::kNewcomer) (is_waiting ? counts_.standby : counts_.starting) += one;
  };
  count(-1);
  worker.standing = standing;
  worker.role = role.value_or(worker.role);
  count(1);
}

void SlotTable::set_presence(HostState& host, Presence presence) {
  counts_.connecting +=
      (presence == Presence::kConnecting ? 1 : 0) - (host.presence == Presence::kConnecting ? 1 : 0);
  host.presence = presence;
}

}  // namespace roundel::launcher
