#include "launcher/membership/lifecycle.h"

#include <utility>

#include "common/concat.h"
#include "control/signals.h"

namespace roundel::launcher {

using Blame = Verdict::Blame;

void Lifecycle::advance() {
  if (phase_ == Phase::kFinished) return;
  checkpoints_.review();
  if (checkpoints_.is_saving() && (owed_stop_ || slots_.counts().running == 0)) return;
  const std::optional<action::Stop> stop = std::exchange(owed_stop_, std::nullopt);
  for (const WorkerId id :
       std::exchange(owes_refusals_, false) ? slots_.running() : std::vector<WorkerId>()) {
    const bool is_waiting = slots_[id].standing == Standing::kWaiting && slots_[id].role == Role::kVeteran;
    if (is_waiting || slots_[id].role == Role::kNewcomer) refuse(id);
  }
  if (stop && slots_.counts().running != 0) step_.emit(*stop);

  const bool is_over = phase_ == Phase::kStopping || (phase_ == Phase::kRunning && is_closed());
  if (!is_over || slots_.counts().running != 0) return;
  phase_ = Phase::kFinished;
  if (!verdict_.failed() || verdict_.cause().kind == Cause::Kind::kSignal) checkpoints_.warn_if_stateless();
  if (policy_.spares != 0 && !verdict_.failed() && !rendezvous_.has_formed())
    step_.emit(action::Note{"--spares has had no effect, since the program has no elastic function"});
  step_.emit(action::Finish{});
}

void Lifecycle::fail(const event::Ended& ended) {
  if (!ended.stopped) blame(verdict_, ended);
  close(ended.reason);
  if (ended.stopped) return note_stopped(ended);
  if (phase_ == Phase::kRunning) awaited_ = find_likelier_cause(ended);
  stop({.signal = SIGTERM, .after_report = true, .awaited = awaited_});
}

std::optional<WorkerId> Lifecycle::find_likelier_cause(const event::Ended& ended) const {
  if (!ended.aborted && slots_[ended.worker].blame == Blame::kOwn) return std::nullopt;
  const std::optional<Rendezvous::Departure>& first = rendezvous_.first_departure();
  if (first && slots_.find_running(first->worker) != nullptr &&
      slots_[first->worker].blame != Blame::kConsequence)
    return first->worker;
  std::vector<WorkerId> unexplained = slots_.running();
  std::erase_if(unexplained, [this](WorkerId id) { return slots_[id].blame == Blame::kConsequence; });
  // Without an abort, only a member's error in a vote has consequences.
  const bool is_from_vote = first && slots_[first->worker].blame == Blame::kConsequence;
  return is_from_vote && unexplained.size() == 1 ? std::optional(unexplained[0]) : std::nullopt;
}

void Lifecycle::fail(const event::Left& left) {
  // Its own status and output take the place of this, if they come.
  verdict_.consider(Blame::kWitness, cause_at(left.worker, kUnfinishedStatus, left.reason));
  close(left.reason);
  stop({.signal = SIGTERM, .after_report = true, .awaited = left.worker});
}

void Lifecycle::fail(const event::Fault& fault) {
  verdict_.consider(verdict_.failed() && !policy_.is_static() ? Blame::kNone : Blame::kOwn,
                    {.kind = fault.host ? Cause::Kind::kHost : Cause::Kind::kLauncher,
                     .status = fault.status,
                     .reason = fault.reason,
                     .host = fault.host ? slots_.hosts.at(*fault.host).name : ""});
  close(fault.reason);
  stop({.signal = SIGTERM, .after_report = rendezvous_.has_failed()});
}

void Lifecycle::give_up(const std::string& reason) {
  if (phase_ > Phase::kRunning) return;
  if (survived.failed()) {
    if (!reason.empty()) step_.emit(action::Note{reason});
    verdict_ = survived;
  }
  close(reason.empty() ? verdict_.cause().reason : reason);
  fail(event::Fault{.reason = reason});
}

void Lifecycle::interrupt(int signal) {
  const std::string name = signal_name(signal);
  verdict_.consider(verdict_.failed() ? Blame::kNone : Blame::kOwn, {.kind = Cause::Kind::kSignal,
                                                                     .status = kSignalledStatus + signal,
                                                                     .reason = "the launcher got " + name,
                                                                     .signal = name});
  if (is_from_keyboard(signal) && phase_ > Phase::kRunning) {
    checkpoints_.cancel();
    owed_stop_.reset();
    step_.emit(action::Stop{.signal = SIGKILL});
  }
  // The generation lives on, so that workers can still use collectives while they save their state.
  stop({.signal = signal});
}

void Lifecycle::step_aside(const std::string& reason) {
  phase_ = Phase::kFinished;
  step_.actions = {action::StepAside{reason}};
}

void Lifecycle::refuse(WorkerId id) {
  WorkerState& worker = slots_[id];
  if (owed_stop_) {
    owes_refusals_ = true;
    return;
  }
  // Only a job that has finished gives a veteran no reason to complain.
  if (policy_.rescales() && (worker.role == Role::kNewcomer || !verdict_.failed()))
    return rendezvous_.dismiss(id, "the job has ended");
  slots_.move(worker, Standing::kOutside);
  worker.blame = Blame::kConsequence;
  worker.context = closed_because_;
  step_.emit(action::Refuse{id, "the workers cannot all join: " + closed_because_});
}

Cause Lifecycle::cause_at(WorkerId id, int status, std::string reason) const {
  return {.kind = Cause::Kind::kWorker,
          .status = status,
          .reason = std::move(reason),
          .rank = slots_[id].tag,
          .host = slots_.hosts[id.host].name};
}

void Lifecycle::blame(Verdict& verdict, const event::Ended& ended) const {
  const WorkerState& worker = slots_[ended.worker];
  Cause cause = cause_at(ended.worker, ended.status, ended.reason);
  cause.signal = ended.signal;
  cause.out_of_memory = ended.out_of_memory;
  cause.error_file = ended.error_file;
  // No program answers bad news with SIGKILL, and a peer can see its sockets close before its agent sees it
  // die.
  if (ended.status == kSignalledStatus + SIGKILL) return verdict.consider(Blame::kOwn, std::move(cause));
  const bool only_aborted = ended.aborted && worker.blame == Blame::kOwn;
  cause.context = worker.context;
  verdict.consider(only_aborted ? Blame::kConsequence : worker.blame, std::move(cause));
}

void Lifecycle::close(const std::string& reason) {
  if (is_closed()) return;
  closed_because_ = reason;
  owes_refusals_ = true;
}

void Lifecycle::note_stopped(const event::Ended& ended) {
  const WorkerId id = ended.worker;
  const WorkerState& worker = slots_[id];
  verdict_.note_stopped(worker.tag);
  if (id != awaited_ || worker.blame != Blame::kOwn) return;
  // Its own status never came, but it still explains the others' failure better than they do.
  Cause cause = cause_at(id, verdict_.status(),
                         slots_.name_of(id) + " left the job first, and was stopped before it had exited");
  cause.error_file = ended.error_file;
  verdict_.consider(Blame::kWitness, std::move(cause));
}

void Lifecycle::stop(const action::Stop& stop) {
  if (phase_ > Phase::kRunning) return;
  phase_ = Phase::kStopping;
  stop_workers(stop);
}

void Lifecycle::stop_workers(const action::Stop& stop) {
  owed_stop_ = stop;
  rendezvous_.kill_spares();
  checkpoints_.save_before_stopping();
}

}  // namespace roundel::launcher
