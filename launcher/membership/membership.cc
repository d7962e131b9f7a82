#include "launcher/membership/membership.h"

#include <algorithm>
#include <utility>

namespace roundel::launcher {

Membership::Membership(const std::vector<Host>& hosts, Settings settings)
    : policy_(settings.policy),
      has_peers_(settings.has_peers),
      detector_(settings.host_timeout, settings.total_silence_timeout),
      rendezvous_(policy_, step_, slots_, changes_, settings.epoch) {
  staffing_.may_inherit = has_peers_;
  for (const Host& host : hosts) {
    HostState& state = slots_.hosts.emplace_back(
        HostState{.name = host.name, .rack = host.rack, .counts_gpus = host.gpu_slots != 0});
    state.set_slots(host.slots);
    slots_.set_presence(state, Presence::kConnecting);
  }
}

std::vector<Action> Membership::on(const Event& event, Time now) {
  step_.now = now;
  health_.set_time(now);
  std::visit([this](const auto& which) { handle(which); }, event);
  if (std::exchange(needs_staffing_, false)) staffing_.staff();
  const auto may_change = [this] {
    return lifecycle_.phase() != Lifecycle::Phase::kFinished && !lifecycle_.is_closed() &&
           !staffing_.is_restarting();
  };
  if (may_change() && rendezvous_.is_due()) try_to_form();
  if (may_change()) rendezvous_.announce_change();
  lifecycle_.finish_if_over();
  return std::exchange(step_.actions, {});
}

std::optional<uint32_t> Membership::rank_of(WorkerId id) const {
  const std::vector<WorkerState>& workers = slots_.hosts.at(id.host).workers;
  if (id.slot >= workers.size() || workers[id.slot].role != Role::kVeteran) return std::nullopt;
  return workers[id.slot].rank;
}

std::vector<Membership::WorkerStatus> Membership::list_workers() const {
  std::vector<WorkerStatus> workers;
  for (const WorkerId id : slots_.running()) {
    const WorkerState& worker = slots_.hosts[id.host].workers[id.slot];
    const char* state = worker.role == Role::kNewcomer ? "starting" : "running";
    if (worker.standing == Standing::kWaiting) state = "joining";
    if (worker.role == Role::kDismissed || slots_.is_leaving(id) ||
        lifecycle_.phase() > Lifecycle::Phase::kRunning)
      state = "leaving";
    workers.push_back({id, rank_of(id), worker.tag, state, worker.standing == Standing::kMember});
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
  if (lifecycle_.is_closed()) return lifecycle_.refuse(arrived.worker);
  if (worker->role == Role::kNewcomer) rendezvous_.note_waiting_newcomer();
}

void Membership::handle(const event::Resumed& resumed) {
  if (resumed.generation != rendezvous_.generation()) return;
  if (resumed.from_disk)
    step_.emit(action::Note{concat("resumed from the checkpoint of commit ", resumed.sequence)});
  changes_.report(rendezvous_.size(), &resumed);
}

void Membership::handle(const event::Left& left) {
  WorkerState* worker = slots_.find_running(left.worker);
  if (worker == nullptr) return;
  if (worker->standing == Standing::kWaiting && left.generation == Generation{})
    return slots_.move(*worker, Standing::kOutside);
  const bool is_fault = left.cause == event::Left::Cause::kFault;
  const bool was_member = worker->standing == Standing::kMember;
  if (left.generation != rendezvous_.generation() || !(was_member || is_fault)) return;
  if (was_member) slots_.move(*worker, Standing::kOutside);
  if (was_member && is_fault) {
    worker->blame = Verdict::Blame::kWitness;
    worker->context = left.reason;
    if (policy_.rescales() && !rendezvous_.has_failed()) {
      fault_ = {left.worker, left.reason};
      changes_.add(left.reason, true);
    }
  } else if (left.cause == event::Left::Cause::kConsequence) {
    worker->blame = Verdict::Blame::kConsequence;
    if (const auto& first = rendezvous_.first_departure()) worker->context = first->reason;
  }
  if (worker->role == Role::kVeteran) rendezvous_.announce_departure(left.worker, left.reason, !is_fault);
}

void Membership::handle(const event::Ended& ended) {
  WorkerState* worker = slots_.find_running(ended.worker);
  if (worker == nullptr || worker->batch != ended.batch) return;
  // One that has saved and left, as it was told to, must not cut its peers' last operation short.
  const bool failed = ended.status != 0 && !ended.stopped;
  if (worker->role == Role::kVeteran && (worker->standing == Standing::kMember || failed))
    rendezvous_.announce_departure(ended.worker, ended.reason, ended.status == 0);
  slots_.move(*worker, Standing::kEmpty);
  needs_staffing_ = staffing_.is_restarting() && slots_.counts().running == 0;
  if (worker->role == Role::kDismissed) return;
  if (worker->role == Role::kNewcomer) {
    penalise(ended.worker);
    return step_.emit(action::Note{ended.reason + " before it had joined"});
  }

  // Whatever told a draining host's agent to stop may have told its workers too.
  const bool was_drained = slots_.hosts[ended.worker.host].draining && staffing_.tolerates_loss();
  if (ended.status == 0 && !ended.stopped && !was_drained) return lifecycle_.succeed(ended.reason);
  if (!staffing_.tolerates_loss()) return lifecycle_.fail(ended);
  if (ended.status != 0) lifecycle_.blame(lifecycle_.survived, ended);
  survive(ended.reason);
  // A worker that merely does not handle the loss of another says nothing about its host.
  const bool own_fault = (worker->blame == Verdict::Blame::kOwn && !ended.aborted) || !ended.signal.empty();
  if (policy_.rescales() && (own_fault || policy_.on_failure == Policy::OnFailure::kReplace))
    penalise(ended.worker);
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
    if (shrinks) let_go(index, name + " has fewer slots");
  }
  for (uint32_t index = 0; index < seen.size(); ++index) {
    if (!seen[index] && std::exchange(slots_.hosts[index].listed, false))
      let_go(index, slots_.hosts[index].name + " is no longer listed");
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
  let_go(draining.host, host.name + " got SIGTERM and drains");
}

void Membership::handle(const event::HostCordoned& cordoned) {
  HostState& host = slots_.hosts.at(cordoned.host);
  if (std::exchange(host.cordoned, true)) return;
  let_go(cordoned.host, host.name + " was asked to drain");
  needs_staffing_ = true;
}

void Membership::handle(const event::HostDone& done) {
  HostState& host = slots_.hosts.at(done.host);
  detector_.forget(done.host);
  if (host.presence != Presence::kAbsent) slots_.set_presence(host, Presence::kClosing);
}

void Membership::handle(const event::HostLost& lost) {
  HostState& host = slots_.hosts.at(lost.host);
  if (host.presence == Presence::kAbsent || host.lost) return;
  drop(lost.host);
  health_.on_lost(lost.host);
  bool had_veteran = false;
  for (uint32_t slot = 0; slot < host.workers.size(); ++slot) {
    WorkerState* worker = slots_.find_running({lost.host, slot});
    if (worker == nullptr) continue;
    slots_.move(*worker, Standing::kEmpty);
    had_veteran = had_veteran || worker->role == Role::kVeteran;
    if (worker->role == Role::kVeteran) rendezvous_.announce_departure({lost.host, slot}, lost.reason, false);
  }

  // It is as likely that we are cut off, and that the workers train on.
  if (has_peers_ && had_veteran && slots_.counts().veterans == 0 && rendezvous_.has_formed() &&
      staffing_.tolerates_loss()) {
    return lifecycle_.step_aside(lost.reason +
                                 ", and no other host holds the state. A new launcher takes over the "
                                 "workers if they live, and otherwise resumes from a checkpoint");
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
  lifecycle_.survived.consider(
      Verdict::Blame::kOwn,
      {.kind = Cause::Kind::kHost, .status = kOwnFailureStatus, .reason = lost.reason, .host = host.name});
  survive(lost.reason);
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
      some_member = id;
    } else {
      slots_.move(worker, Standing::kOutside, is_dismissed ? Role::kDismissed : Role::kNewcomer);
    }
  }
  step_.emit(action::Note{concat("took over the job, with ", slots_.counts().veterans, " of its ",
                                 inherited.size, " workers, in generation ", inherited.generation.counter)});
  for (const auto& [index, slots] : inherited.hosts)
    let_go(index, slots_.hosts[index].name + " is no longer listed");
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

void Membership::handle(const event::Stalled& stalled) {
  // No rank has left, but an Abort that is not orderly ends every wait, whichever rank it names.
  rendezvous_.announce_departure({}, stalled.reason, false);
  lifecycle_.fail(event::Fault{.reason = stalled.reason});
}

void Membership::handle(const event::Tick& /*tick*/) {
  const auto [hosts, limit] = detector_.check(step_.now);
  for (const uint32_t host : hosts)
    handle(event::HostLost{
        host, concat(slots_.hosts[host].name, " has been silent for ", whole_seconds(limit), " s")});
  needs_staffing_ = !policy_.is_static();
}

void Membership::survive(const std::string& reason) {
  if (policy_.on_failure == Policy::OnFailure::kRestart) {
    needs_staffing_ = true;
    return staffing_.restart_after_failure(reason);
  }
  rendezvous_.has_formed() ? changes_.add(reason, true) : step_.emit(action::Note{reason});
  if (slots_.counts().veterans == 0) lifecycle_.give_up("no worker that holds the state is left");
}

void Membership::penalise(WorkerId id) {
  if (!slots_.is_leaving(id) && health_.on_worker_failed(id, slots_[id].admitted_at)) evict(id.host);
}

void Membership::evict(uint32_t host) {
  health_.ban(host, slots_.hosts[host].name);
  let_go(host, slots_.hosts[host].name + " is set aside");
}

void Membership::let_go(uint32_t host, const std::string& why) {
  bool has_veteran = false;
  for (uint32_t slot = 0; slot < slots_.hosts[host].workers.size(); ++slot) {
    const WorkerState* worker = slots_.find_running({host, slot});
    if (worker == nullptr || worker->role == Role::kDismissed || !slots_.is_leaving({host, slot})) continue;
    if (policy_.on_failure == Policy::OnFailure::kRestart) return staffing_.restart(why);
    if (worker->role == Role::kVeteran && rendezvous_.has_formed()) {
      has_veteran = true;
    } else {
      rendezvous_.dismiss({host, slot}, why);
    }
  }
  if (!has_veteran) return;
  rendezvous_.note_leaving_member();
  changes_.add(why);
}

void Membership::drop(uint32_t host) {
  slots_.set_presence(slots_.hosts.at(host), Presence::kClosing);
  slots_.hosts[host].lost = true;
  detector_.forget(host);
  step_.emit(action::Drop{host});
}

void Membership::try_to_form() {
  if (policy_.rescales() &&
      !learn_from_last_generation(slots_[rendezvous_.find_newest_holder()].progress.commit))
    return;
  const WorkerId holder = rendezvous_.find_newest_holder();
  const std::vector<WorkerId> members = rendezvous_.select_members(holder);
  if (members.empty()) return;
  if (policy_.rescales() && policy_.reset_limit && rendezvous_.generation().counter > *policy_.reset_limit)
    return lifecycle_.give_up(
        concat("the job has changed more often than --reset-limit ", *policy_.reset_limit, " allows"));
  lifecycle_.survived = {};
  rendezvous_.form(members, holder, newest_.sequence);
}

bool Membership::learn_from_last_generation(const Commit& newest) {
  if (newest == Commit{} && newest_ != Commit{}) {
    lifecycle_.give_up("no worker that holds the state is left");
    return false;
  }
  newest_ = newest;
  health_.on_generation_ended(newest.sequence);

  // Such as a link that is down between two hosts which we both reach. One of them must go.
  const std::optional<Rendezvous::Departure> fault = std::exchange(fault_, std::nullopt);
  if (!fault || lifecycle_.survived.failed() || !health_.on_fault_reported()) return true;
  const uint32_t host = fault->worker.host;
  const uint32_t leaving =
      std::ranges::count(slots_.hosts[host].workers, Standing::kWaiting, &WorkerState::standing);
  const bool can_spare = slots_.counts().veterans + slots_.counts().standby - leaving >= policy_.min_size;
  can_spare ? evict(host) : lifecycle_.give_up(fault->reason);
  return can_spare;
}

}  // namespace roundel::launcher
