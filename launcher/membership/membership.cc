#include "launcher/membership/membership.h"

#include <utility>

#include "common/concat.h"
#include "control/signals.h"

namespace roundel::launcher {
namespace {

using Blame = Verdict::Blame;

constexpr int kSignalledStatus = 128;

}  // namespace

Membership::Membership(const std::vector<Host>& hosts, Settings settings)
    : settings_(settings), policy_(settings.policy) {
  for (const Host& host : hosts) {
    HostState& state = hosts_.emplace_back(
        HostState{.name = host.name, .rack = host.rack, .counts_gpus = host.gpu_slots != 0});
    set_slots(state, host.slots);
    set_presence(state, Presence::kConnecting);
  }
}

std::vector<Action> Membership::on(const Event& event, Time now) {
  now_ = now;
  std::visit([this](const auto& which) { handle(which); }, event);
  if (std::exchange(needs_staffing_, false)) staff();
  advance();
  const bool is_over = phase_ == Phase::kStopping || (phase_ == Phase::kRunning && !closed_because_.empty());
  if (is_over && counts_.running == 0) {
    phase_ = Phase::kFinished;
    actions_.emplace_back(action::Finish{});
  }
  return std::exchange(actions_, {});
}

std::optional<uint32_t> Membership::rank_of(WorkerId id) const {
  const std::vector<Worker>& workers = hosts_.at(id.host).workers;
  if (id.slot >= workers.size() || workers[id.slot].role != Role::kVeteran) return std::nullopt;
  return workers[id.slot].rank;
}

std::vector<Membership::Sighting> Membership::look() const {
  std::vector<Sighting> sightings;
  for (uint32_t host = 0; host < hosts_.size(); ++host) {
    for (uint32_t slot = 0; slot < hosts_[host].workers.size(); ++slot) {
      const Worker& worker = hosts_[host].workers[slot];
      if (worker.standing == Standing::kEmpty) continue;
      const char* state = worker.role == Role::kNewcomer ? "starting" : "running";
      if (worker.standing == Standing::kWaiting) state = "joining";
      if (worker.role == Role::kDismissed || is_leaving({host, slot}) || phase_ > Phase::kRunning)
        state = "leaving";
      sightings.push_back(
          {{host, slot}, rank_of({host, slot}), worker.tag, state, worker.standing == Standing::kMember});
    }
  }
  return sightings;
}

void Membership::handle(const event::Left& left) {
  Worker* worker = find_running(left.worker);
  if (worker == nullptr) return;
  if (worker->standing == Standing::kWaiting && left.generation == Generation{}) {
    return move(*worker, Standing::kOutside);
  }
  if (left.generation != generation_) return;
  if (worker->standing != Standing::kMember) {
    if (left.cause == event::Left::Cause::kFault && worker->role == Role::kVeteran)
      announce_departure(left.worker, left.reason, false);
    return;
  }
  move(*worker, Standing::kOutside);
  if (left.cause == event::Left::Cause::kFault) {
    worker->blame = Blame::kWitness;
    worker->context = left.reason;
    if (policy_.rescales() && !failure_announced_) {
      fault_ = {left.worker, left.reason};
      note_change(left.reason, true);
    }
  } else if (left.cause == event::Left::Cause::kConsequence) {
    worker->blame = Blame::kConsequence;
    if (first_departure_) worker->context = first_departure_->reason;
  }
  if (worker->role == Role::kVeteran)
    announce_departure(left.worker, left.reason, left.cause != event::Left::Cause::kFault);
}

void Membership::handle(const event::Ended& ended) {
  Worker* worker = find_running(ended.worker);
  if (worker == nullptr || worker->batch != ended.batch) return;
  const Role role = worker->role;
  // One that has saved and left, as it was told to, must not cut its peers' last operation short.
  const bool failed = ended.status != 0 && !ended.stopped;
  if (role == Role::kVeteran && (worker->standing == Standing::kMember || failed))
    announce_departure(ended.worker, ended.reason, ended.status == 0);
  move(*worker, Standing::kEmpty);
  needs_staffing_ = restarting_ && counts_.running == 0;
  if (role == Role::kDismissed) return;
  if (role == Role::kNewcomer) {
    penalise(ended.worker);
    actions_.emplace_back(action::Note{concat(ended.reason, " before it had joined")});
    return;
  }

  // Whatever told a draining host's agent to stop may have told its workers too.
  const bool finished = ended.status == 0 && !(hosts_[ended.worker.host].draining && tolerates_loss());
  if (finished && !ended.stopped) return succeed(ended.reason);
  if (tolerates_loss()) {
    if (ended.status != 0) blame(trouble_, *worker, ended);
    survive(ended.reason);
    // A worker that merely does not handle the loss of another says nothing about its host.
    const bool own_fault = (worker->blame == Blame::kOwn && !ended.aborted) || !ended.signal.empty();
    if (policy_.rescales() && (own_fault || policy_.on_failure == Policy::OnFailure::kReplace))
      penalise(ended.worker);
    return;
  }

  if (!ended.stopped) blame(verdict_, *worker, ended);
  close_doors(ended.reason);
  if (ended.stopped) return note_stopped(ended.worker, *worker);
  action::Stop order{.signal = SIGTERM, .after_report = true};
  if ((ended.aborted || worker->blame != Blame::kOwn) && first_departure_ &&
      find_running(first_departure_->worker) != nullptr) {
    order.awaited = first_departure_->worker;
    if (phase_ == Phase::kRunning) awaited_ = order.awaited;
  }
  stop(order);
}

void Membership::blame(Verdict& verdict, const Worker& worker, const event::Ended& ended) const {
  Cause cause{.kind = Cause::Kind::kWorker,
              .status = ended.status,
              .reason = ended.reason,
              .rank = worker.tag,
              .host = hosts_[ended.worker.host].name,
              .signal = ended.signal,
              .out_of_memory = ended.out_of_memory};
  // No program answers bad news with SIGKILL, and a peer can see its sockets close before its agent sees it
  // die.
  if (ended.status == kSignalledStatus + SIGKILL) return verdict.consider(Blame::kOwn, std::move(cause));
  const bool only_aborted = ended.aborted && worker.blame == Blame::kOwn;
  cause.context = worker.context;
  verdict.consider(only_aborted ? Blame::kConsequence : worker.blame, std::move(cause));
}

bool Membership::tolerates_loss() const {
  if (phase_ != Phase::kRunning || succeeding_) return false;
  return policy_.rescales() ||
         (policy_.on_failure == Policy::OnFailure::kRestart && restarts_ < policy_.max_restarts);
}

void Membership::survive(const std::string& reason) {
  if (policy_.on_failure == Policy::OnFailure::kRestart) {
    ++restarts_;
    restart(concat(reason, " (restart ", restarts_, " of ", policy_.max_restarts, ')'));
    needs_staffing_ = true;
    return;
  }
  if (generation_ == Generation{}) {
    actions_.emplace_back(action::Note{reason});
  } else {
    note_change(reason, true);
  }
  if (counts_.veterans == 0) give_up("no worker that holds the state is left");
}

// The program has reached its end, so this generation is the last, and its failures are the job's.
void Membership::succeed(const std::string& reason) {
  if (!std::exchange(succeeding_, true) && trouble_.failed() && generation_ != Generation{} &&
      !verdict_.failed()) {
    verdict_ = trouble_;
    stop({.signal = SIGTERM, .after_report = true});
  }
  close_doors(reason);
}

void Membership::give_up(const std::string& reason) {
  if (phase_ > Phase::kRunning) return;
  if (trouble_.failed()) {
    actions_.emplace_back(action::Note{reason});
    verdict_ = trouble_;
  }
  handle(event::Fault{.reason = reason});
}

void Membership::handle(const event::Fault& fault) {
  if (fault.host && !fault.is_final && !policy_.is_static())
    return handle(event::HostLost{*fault.host, fault.reason});
  verdict_.consider(verdict_.failed() && !policy_.is_static() ? Blame::kNone : Blame::kOwn,
                    {.kind = fault.host ? Cause::Kind::kHost : Cause::Kind::kLauncher,
                     .status = fault.status,
                     .reason = fault.reason,
                     .host = fault.host ? hosts_.at(*fault.host).name : ""});
  close_doors(fault.reason);
  stop({.signal = SIGTERM, .after_report = failure_announced_});
}

void Membership::handle(const event::Stalled& stalled) {
  // No rank has left, but an Abort that is not orderly ends every wait, whichever rank it names.
  announce_departure({}, stalled.reason, false);
  handle(event::Fault{.reason = stalled.reason});
}

void Membership::handle(const event::Interrupted& interrupted) {
  const std::string name = signal_name(interrupted.signal);
  verdict_.consider(verdict_.failed() ? Blame::kNone : Blame::kOwn,
                    {.kind = Cause::Kind::kSignal,
                     .status = kSignalledStatus + interrupted.signal,
                     .reason = "the launcher got " + name,
                     .signal = name});
  if (is_from_keyboard(interrupted.signal) && (phase_ == Phase::kStopping || phase_ == Phase::kFinished)) {
    actions_.emplace_back(action::Stop{.signal = SIGKILL});
  }
  // The generation lives on, so that workers can still use collectives while they save their state.
  stop({.signal = interrupted.signal});
}

Membership::Worker* Membership::find_running(WorkerId id) {
  std::vector<Worker>& workers = hosts_.at(id.host).workers;
  return id.slot >= workers.size() || workers[id.slot].standing == Standing::kEmpty ? nullptr
                                                                                    : &workers[id.slot];
}

void Membership::move(Worker& worker, Standing standing, std::optional<Role> role) {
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

void Membership::note_stopped(WorkerId id, const Worker& worker) {
  verdict_.note_stopped(worker.tag);
  if (id != awaited_ || worker.blame != Blame::kOwn) return;
  // Its own status never came, but it still explains the others' failure better than they do.
  const std::string& host = hosts_[id.host].name;
  verdict_.consider(Blame::kWitness,
                    {.kind = Cause::Kind::kWorker,
                     .status = verdict_.status(),
                     .reason = concat("rank ", worker.rank, " on ", host,
                                      " left the job first, and was stopped before it had exited"),
                     .rank = worker.tag,
                     .host = host});
}

void Membership::stop(action::Stop order) {
  if (phase_ != Phase::kPreparing && phase_ != Phase::kRunning) return;
  phase_ = Phase::kStopping;
  if (counts_.running > 0) actions_.emplace_back(order);
}

}  // namespace roundel::launcher
