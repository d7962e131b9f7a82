#include "launcher/membership/membership.h"

#include <algorithm>
#include <utility>

namespace roundel::launcher {

Membership::Membership(const std::vector<Host>& hosts, Settings settings)
    : policy_(settings.policy),
      has_peers_(settings.has_peers),
      detector_(policy_.host_timeout, settings.total_silence_timeout),
      rendezvous_(policy_, step_, slots_, changes_, settings.epoch) {
  staffing_.may_inherit = has_peers_;
  for (const Host& host : hosts) {
    HostState& state = slots_.hosts.emplace_back(
        HostState{.name = host.name, .rack = host.rack, .counts_gpus = host.gpu_slots != 0});
    state.set_slots(host.slots);
    state.ranks = host.ranks;
    slots_.set_presence(state, Presence::kConnecting);
  }
}

std::vector<Action> Membership::on(const Event& event, Time now) {
  step_.now = now;
  health_.set_time(now);
  std::visit([this](const auto& which) { handle(which); }, event);
  lifecycle_.advance();
  if (isolated_since_) return std::exchange(step_.actions, {});
  const bool may_restart = staffing_.is_restarting() && slots_.counts().running == 0 &&
                           !std::holds_alternative<event::Heard>(event);
  if ((std::exchange(needs_staffing_, false) || may_restart) && !recovery_.is_winding_down())
    staffing_.staff();
  recovery_.advance();
  lifecycle_.advance();
  return std::exchange(step_.actions, {});
}

action::ShowStacks Membership::show_stacks(const std::vector<uint32_t>& ranks) const {
  std::vector<WorkerId> workers;
  for (const uint32_t rank : ranks) {
    if (const std::optional<WorkerId> worker = rendezvous_.find_member(rank)) workers.push_back(*worker);
  }
  return slots_.show_stacks(workers);
}

std::vector<Membership::WorkerStatus> Membership::list_workers() const {
  std::vector<WorkerStatus> workers;
  for (const WorkerId id : slots_.running()) {
    const WorkerState& worker = slots_.hosts[id.host].workers[id.slot];
    const char* state = worker.role == Role::kNewcomer ? "starting" : "running";
    if (worker.standing == Standing::kWaiting) state = worker.is_spare ? "spare" : "joining";
    if (worker.role == Role::kDismissed || slots_.is_leaving(id) ||
        lifecycle_.phase() > Lifecycle::Phase::kRunning)
      state = "leaving";
    const auto rank = worker.role == Role::kVeteran ? std::optional(worker.rank) : std::nullopt;
    workers.push_back({id, rank, worker.tag, state, worker.standing == Standing::kMember, worker.is_spare});
  }
  return workers;
}

std::string Membership::why_not_cordon(uint32_t host) const {
  if (policy_.is_static())
    return "the job is static, and needs every host; start it with --min-np to make it elastic";
  if (lifecycle_.is_ending()) return "the job is ending";
  uint32_t left = 0;
  for (uint32_t other = 0; other < slots_.hosts.size(); ++other) {
    if (other != host && slots_.hosts[other].presence == Presence::kReady && slots_.is_wanted(other))
      left += slots_.hosts[other].slots;
  }
  if (left >= policy_.min_size || slots_.hosts.at(host).presence != Presence::kReady) return {};
  return concat("the other hosts have ", left, " of the ", policy_.min_size,
                " slots that --min-np asks for; add one first");
}

void Membership::handle(const event::Arrived& arrived) {
  WorkerState* worker = slots_.find_running(arrived.worker);
  // A member's Arrived crossed the formation on its way, and its agent has given it that generation.
  if (worker == nullptr || worker->standing != Standing::kOutside) return;
  slots_.move(*worker, Standing::kWaiting);
  worker->progress = arrived.progress;
  if (worker->role == Role::kDismissed)
    return staffing_.is_restarting() ? void()
                                     : rendezvous_.dismiss(arrived.worker, "this worker is no longer needed");
  worker->has_failed = false;
  slots_.keeps_ranks = slots_.keeps_ranks || arrived.progress.keeps_ranks;
  worker->holds_commit = arrived.progress.commit != Commit{};
  if (lifecycle_.is_closed()) return lifecycle_.refuse(arrived.worker);
  if (worker->role == Role::kVeteran) return reach(arrived.progress.stage);
  rendezvous_.defer_if_too_early(arrived.worker, slots_.current_stage);
  if (policy_.spares != 0 && !rendezvous_.has_vacancy()) worker->is_spare = true;
}

void Membership::reach(Stage stage) {
  if (stage <= slots_.current_stage) return;
  slots_.current_stage = stage;
  slots_.stage = std::max(slots_.stage, stage);
  for (const WorkerId id : slots_.running()) {
    if (slots_[id].role == Role::kNewcomer && slots_[id].standing == Standing::kWaiting)
      rendezvous_.defer_if_too_early(id, stage);
  }
}

void Membership::handle(const event::Resumed& resumed) {
  if (resumed.generation != rendezvous_.generation()) return;
  slots_.keeps_ranks = resumed.keeps_ranks;
  deadlines_.on_resumed();
  reach(Stage::kStateSync);
  for (const WorkerId id : slots_.running()) {
    if (slots_[id].role == Role::kVeteran && slots_[id].standing != Standing::kWaiting)
      slots_[id].holds_commit = true;
  }
  recovery_.on_resumed(resumed);
}

void Membership::handle(const event::Left& left) {
  WorkerState* worker = slots_.find_running(left.worker);
  if (worker == nullptr) return;
  if (worker->standing == Standing::kWaiting && left.generation == Generation{})
    return slots_.move(*worker, Standing::kOutside);
  recovery_.on_left(left);
}

void Membership::handle(const event::Ended& ended) {
  const WorkerState* worker = slots_.find_running(ended.worker);
  if (worker != nullptr && worker->batch == ended.batch) recovery_.on_ended(ended);
}

void Membership::handle(const event::Training& training) {
  WorkerState* worker = slots_.find_running(training.worker);
  if (worker == nullptr) return;
  deadlines_.note_step(training.longest_step);
  if (training.phase == event::Training::Phase::kUnchanged) return;
  worker->has_failed = training.phase == event::Training::Phase::kFailed;
  if (worker->has_failed) return;
  worker->has_finished = training.phase == event::Training::Phase::kFinished;
  if (worker->role == Role::kVeteran) reach(Stage::kElasticFunction);
}

void Membership::handle(const event::Closing& closing) {
  if (slots_.find_running(closing.worker) == nullptr) return;
  if (!slots_.keeps_ranks) return checkpoints_.on_closing(closing, lifecycle_.is_ending());
  checkpoints_.on_part_closing(closing,
                               rendezvous_.has_failed() || lifecycle_.phase() > Lifecycle::Phase::kRunning);
}

void Membership::handle(const event::GpuFault& fault) {
  const HostState& host = slots_.hosts.at(fault.slot.host);
  if (fault.slot.slot >= host.slots || !lifecycle_.is_training()) return;
  step_.emit(action::Note{
      concat("slot ", fault.slot.slot, " on ", host.name, " is set aside, since ", fault.reason)});
  const WorkerState* worker = slots_.find_running(fault.slot);
  if (worker != nullptr && worker->role != Role::kDismissed && !worker->has_finished) {
    policy_.rescales() ? recovery_.evict(fault.slot, fault.reason, false)
                       : staffing_.restart("a worker had started on that GPU");
  }
  health_.ban(fault.slot, host.name);
}

void Membership::handle(const event::Heard& heard) {
  const HostState& host = slots_.hosts.at(heard.host);
  if (host.presence != Presence::kAbsent && !host.lost) detector_.hear(heard.host, step_.now);
}

void Membership::handle(const event::Settled& settled) {
  if (lifecycle_.phase() != Lifecycle::Phase::kPreparing) return;
  for (; slots_.hosts.size() > settled.slots.size(); slots_.hosts.pop_back()) {
    slots_.set_presence(slots_.hosts.back(), Presence::kAbsent);
    detector_.forget(slots_.hosts.size() - 1);
  }
  for (size_t host = 0; host < slots_.hosts.size(); ++host) slots_.hosts[host].set_slots(settled.slots[host]);
}

void Membership::handle(const event::Listed& listed) {
  last_listed_ = step_.now;
  isolated_since_.reset();
  std::vector<bool> seen(slots_.hosts.size());
  for (const auto& [index, name, rack, slots, incarnation] : listed.hosts) {
    if (index >= slots_.hosts.size()) slots_.hosts.resize(index + 1, {.listed = false});
    if (index < seen.size()) seen[index] = true;
    HostState& host = slots_.hosts[index];
    const bool is_back = !std::exchange(host.listed, true);
    const bool is_new = !incarnation.empty() && std::exchange(host.incarnation, incarnation) != incarnation;
    if (is_back) health_.on_listed_again(index);
    if (is_new) health_.on_new_machine(index);
    if (is_back || is_new) host.cordoned = false;
    host.name = name;
    host.rack = rack;
    const bool shrinks = slots < host.slots;
    host.set_slots(slots);
    if (shrinks) recovery_.let_go(index, name + " has fewer slots");
  }
  for (uint32_t index = 0; index < seen.size(); ++index) {
    if (!seen[index] && std::exchange(slots_.hosts[index].listed, false))
      recovery_.let_go(index, slots_.hosts[index].name + " is no longer listed");
  }
  needs_staffing_ = true;
}

void Membership::handle(const event::HostReady& ready) {
  HostState& host = slots_.hosts.at(ready.host);
  if (host.presence != Presence::kConnecting) return;
  slots_.set_presence(host, Presence::kReady);
  if (ready.slots != 0) host.set_slots(ready.slots);
  health_.on_ready(ready.host);
  needs_staffing_ = slots_.counts().connecting == 0;
}

void Membership::handle(const event::HostDraining& draining) {
  HostState& host = slots_.hosts.at(draining.host);
  if (host.lost || std::exchange(host.draining, true)) return;
  health_.on_draining(draining.host);
  recovery_.let_go(draining.host, host.name + " got SIGTERM and drains");
}

void Membership::handle(const event::HostCordoned& cordoned) {
  HostState& host = slots_.hosts.at(cordoned.host);
  if (std::exchange(host.cordoned, true)) return;
  recovery_.let_go(cordoned.host, host.name + " was asked to drain");
  needs_staffing_ = true;
}

void Membership::handle(const event::HostDone& done) {
  HostState& host = slots_.hosts.at(done.host);
  detector_.forget(done.host);
  recovery_.links().forget(done.host);
  if (host.presence != Presence::kAbsent) slots_.set_presence(host, Presence::kClosing);
}

void Membership::handle(const event::HostLost& lost) {
  HostState& host = slots_.hosts.at(lost.host);
  if (host.presence == Presence::kAbsent || host.lost) return;
  drop(lost.host);
  health_.on_lost(lost.host);
  recovery_.links().forget(lost.host);
  std::vector<WorkerId> veterans;
  for (uint32_t slot = 0; slot < host.workers.size(); ++slot) {
    WorkerState* worker = slots_.find_running({lost.host, slot});
    if (worker == nullptr) continue;
    slots_.move(*worker, Standing::kEmpty);
    if (worker->role != Role::kVeteran) continue;
    veterans.push_back({lost.host, slot});
    rendezvous_.announce_departure({lost.host, slot}, lost.reason, false);
  }
  const bool had_veteran = !veterans.empty();

  // It is as likely that we are cut off, and that the workers train on. Pods are replaced even if they had
  // not begun to, and must then find a launcher.
  const bool may_go_on = rendezvous_.has_formed() || (policy_.hosts_are_pods && policy_.rescales());
  if (has_peers_ && had_veteran && slots_.counts().veterans == 0 && may_go_on && staffing_.tolerates_loss() &&
      !recovery_.is_winding_down()) {
    return lifecycle_.step_aside(concat(
        lost.reason,
        ", and no other host holds the state. A new launcher takes over the workers if they live, and "
        "otherwise "
        "resumes from a checkpoint",
        policy_.hosts_are_pods ? ". If `kubectl get pods` shows OOMKilled, raise the pods' memory limit"
                               : ""));
  }
  last_loss_ = lost;
  if (policy_.is_static() || staffing_.cannot_start() || (had_veteran && !staffing_.tolerates_loss()))
    return lifecycle_.fail(event::Fault{.reason = lost.reason, .host = lost.host});
  if (!had_veteran) {
    needs_staffing_ = slots_.counts().connecting == 0;
    if (host.listed && !lifecycle_.is_closed())
      step_.emit(action::Note{lost.reason + "; it will be tried again"});
    return;
  }
  recovery_.on_host_lost(lost, veterans);
}

void Membership::handle(const event::HostGone& gone) {
  if (gone.host >= slots_.hosts.size() || slots_.hosts[gone.host].presence != Presence::kClosing) return;
  HostState& host = slots_.hosts[gone.host];
  slots_.set_presence(host, Presence::kAbsent);
  host.lost = host.draining = false;
}

void Membership::handle(const event::Inherited& inherited) {
  if (lifecycle_.phase() != Lifecycle::Phase::kPreparing) return;
  rendezvous_.inherit(inherited);
  staffing_.may_inherit = false;
  if (inherited.workers.empty()) {
    if (last_loss_ && staffing_.cannot_start())
      lifecycle_.fail(event::Fault{.reason = last_loss_->reason, .host = last_loss_->host});
    return;
  }
  lifecycle_.start();
  deadlines_.on_inherited();
  slots_.keeps_ranks = inherited.keeps_ranks;
  for (uint64_t seniority = 0; const auto& [index, slots] : inherited.hosts) {
    HostState& host = slots_.hosts.at(index);
    slots_.set_presence(host, Presence::kReady);
    host.set_slots(slots);
    host.seniority = ++seniority;
  }
  WorkerId some_member;
  for (const auto& [id, tag, batch, rank, is_dismissed] : inherited.workers) {
    std::vector<WorkerState>& slots = slots_.hosts.at(id.host).workers;
    slots.resize(std::max<size_t>(slots.size(), id.slot + 1));
    WorkerState& worker = slots[id.slot] = {.batch = batch, .rank = rank.value_or(0), .tag = tag};
    staffing_.skip_batch(batch);
    if (rank) {
      slots_.move(worker, Standing::kMember, Role::kVeteran);
      worker.admitted_at = 0;
      worker.holds_commit = true;
      some_member = id;
    } else {
      slots_.move(worker, Standing::kOutside, is_dismissed ? Role::kDismissed : Role::kNewcomer);
      worker.is_spare = policy_.spares != 0;
    }
  }
  step_.emit(action::Note{concat("took over the job, with ", slots_.counts().veterans, " of its ",
                                 inherited.size, " workers, in generation ", inherited.generation.counter)});
  for (const auto& [index, slots] : inherited.hosts)
    recovery_.let_go(index, slots_.hosts[index].name + " is no longer listed");
  if (inherited.loss.empty()) return;
  changes_.add(inherited.loss, true);
  // An Abort that is not orderly ends every wait, whichever rank it names.
  rendezvous_.announce_departure(some_member, inherited.loss, false);
}

void Membership::handle(const event::Reconsidered& reconsidered) {
  staffing_.may_inherit = true;
  for (const uint32_t host : reconsidered.hosts) drop(host);
}

void Membership::handle(const event::Fault& fault) {
  if (fault.host && !fault.is_final && !policy_.is_static())
    return handle(event::HostLost{*fault.host, fault.reason});
  lifecycle_.fail(fault);
}

void Membership::handle(const event::StallLimits& limits) {
  policy_.stall_warning = limits.stall_warning;
  policy_.hang_timeout = limits.hang_timeout;
  policy_.hang_timeout_name = limits.hang_timeout_name;
  policy_.is_hang_timeout_default = limits.is_hang_timeout_default;
}

void Membership::handle(const event::Stalled& stalled) {
  if (lifecycle_.phase() == Lifecycle::Phase::kRunning && !staffing_.is_restarting())
    deadlines_.on_stalled(stalled);
}

void Membership::handle(const event::Tick& /*tick*/) {
  const auto [hosts, limit] = detector_.check(step_.now);
  for (const uint32_t host : hosts)
    handle(event::HostLost{
        host, concat(slots_.hosts[host].name, " has been silent for ", whole_seconds(limit), " s")});
  if (policy_.hosts_are_pods) weigh_isolation(!hosts.empty(), limit);
  needs_staffing_ = !policy_.is_static();
  if (!lifecycle_.is_training() || staffing_.is_restarting()) return;
  deadlines_.on_tick();
  // A program may take long to load its data.
  if (deadlines_.age() > std::chrono::minutes(10)) checkpoints_.warn_if_stateless();
}

// Kubernetes replaces a node's pods when it is cut off, this launcher too, so those here must not train on.
void Membership::weigh_isolation(bool has_silent_host, Duration limit) {
  // Longer than a few lost queries take, and shorter than Kubernetes needs to notice a lost node.
  constexpr Duration kTimeForDns{20'000};
  // One on this node, such as NodeLocal DNSCache, answers for a while longer.
  constexpr Duration kLifeOfDnsCache{60'000};
  if (!lifecycle_.is_training()) return isolated_since_.reset();
  if (has_silent_host) last_silence_ = step_.now;
  const Duration quiet = std::chrono::duration_cast<Duration>(step_.now - last_listed_);
  if (has_silent_host && !isolated_since_ && quiet > limit / 2) isolated_since_ = step_.now;
  if (last_silence_ && !isolated_since_ && quiet > kTimeForDns &&
      last_listed_ < *last_silence_ + kLifeOfDnsCache) {
    // The job may have gone on meanwhile, and would do so without a launcher too.
    isolated_since_ = step_.now;
    const std::string reason = "the cluster's DNS has fallen silent soon after pods did";
    if (!policy_.rescales()) {
      staffing_.restart(reason);
    } else if (rendezvous_.has_formed() && !rendezvous_.has_failed()) {
      recovery_.abort_generation(reason);
    }
  }
  if (!isolated_since_ || step_.now - *isolated_since_ < kTimeForDns) return;
  lifecycle_.step_aside(
      "pods and the cluster's DNS have fallen silent together, so this launcher's node may be cut off; it "
      "leaves the job to the pod that replaces it");
}

void Membership::drop(uint32_t host) {
  slots_.set_presence(slots_.hosts.at(host), Presence::kClosing);
  slots_.hosts[host].lost = true;
  detector_.forget(host);
  step_.emit(action::Drop{host});
}

}  // namespace roundel::launcher
