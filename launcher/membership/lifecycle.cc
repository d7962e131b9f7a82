#include "launcher/membership/lifecycle.h"

#include <utility>

#include "common/concat.h"
#include "control/signals.h"

namespace roundel::launcher {

using Blame = Verdict::Blame;

void Lifecycle::finish_if_over() {
  const bool is_over = phase_ == Phase::kStopping || (phase_ == Phase::kRunning && is_closed());
  if (!is_over || slots_.counts().running != 0) return;
  phase_ = Phase::kFinished;
  step_.emit(action::Finish{});
}

void Lifecycle::succeed(const std::string& reason) {
  if (!std::exchange(succeeding_, true) && survived.failed() && rendezvous_.has_formed() &&
      !verdict_.failed()) {
    verdict_ = survived;
    stop({.signal = SIGTERM, .after_report = true});
  }
  close(reason);
}

void Lifecycle::fail(const event::Ended& ended) {
  if (!ended.stopped) blame(verdict_, ended);
  close(ended.reason);
  if (ended.stopped) return note_stopped(ended.worker);
  std::optional<WorkerId> awaited;
  const std::optional<Rendezvous::Departure>& first = rendezvous_.first_departure();
  if ((ended.aborted || slots_[ended.worker].blame != Blame::kOwn) && first &&
      slots_.find_running(first->worker) != nullptr)
    awaited = first->worker;
  if (phase_ == Phase::kRunning) awaited_ = awaited;
  stop({.signal = SIGTERM, .after_report = true, .awaited = awaited});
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
    step_.emit(action::Note{reason});
    verdict_ = survived;
  }
  fail(event::Fault{.reason = reason});
}

void Lifecycle::interrupt(int signal) {
  const std::string name = signal_name(signal);
  verdict_.consider(verdict_.failed() ? Blame::kNone : Blame::kOwn, {.kind = Cause::Kind::kSignal,
                                                                     .status = kSignalledStatus + signal,
                                                                     .reason = "the launcher got " + name,
                                                                     .signal = name});
  if (is_from_keyboard(signal) && phase_ > Phase::kRunning) step_.emit(action::Stop{.signal = SIGKILL});
  // The generation lives on, so that workers can still use collectives while they save their state.
  stop({.signal = signal});
}

void Lifecycle::step_aside(const std::string& reason) {
  phase_ = Phase::kFinished;
  step_.actions = {action::StepAside{reason}};
}

void Lifecycle::refuse(WorkerId id) {
  WorkerState& worker = slots_[id];
  // Only a job that has finished gives a veteran no reason to complain.
  if (policy_.rescales() && (worker.role == Role::kNewcomer || !verdict_.failed()))
    return rendezvous_.dismiss(id, "the job has ended");
  slots_.move(worker, Standing::kOutside);
  worker.blame = Blame::kConsequence;
  worker.context = closed_because_;
  step_.emit(action::Refuse{id, "the workers cannot all join: " + closed_because_});
}

void Lifecycle::blame(Verdict& verdict, const event::Ended& ended) const {
  const WorkerState& worker = slots_[ended.worker];
  Cause cause{.kind = Cause::Kind::kWorker,
              .status = ended.status,
              .reason = ended.reason,
              .rank = worker.tag,
              .host = slots_.hosts[ended.worker.host].name,
              .signal = ended.signal,
              .out_of_memory = ended.out_of_memory};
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
  for (const WorkerId id : slots_.running()) {
    const bool is_waiting = slots_[id].standing == Standing::kWaiting && slots_[id].role == Role::kVeteran;
    if (is_waiting || slots_[id].role == Role::kNewcomer) refuse(id);
  }
}

void Lifecycle::note_stopped(WorkerId id) {
  const WorkerState& worker = slots_[id];
  verdict_.note_stopped(worker.tag);
  if (id != awaited_ || worker.blame != Blame::kOwn) return;
  // Its own status never came, but it still explains the others' failure better than they do.
  const std::string& host = slots_.hosts[id.host].name;
  verdict_.consider(Blame::kWitness,
                    {.kind = Cause::Kind::kWorker,
                     .status = verdict_.status(),
                     .reason = concat("rank ", worker.rank, " on ", host,
                                      " left the job first, and was stopped before it had exited"),
                     .rank = worker.tag,
                     .host = host});
}

void Lifecycle::stop(action::Stop stop) {
  if (phase_ > Phase::kRunning) return;
  phase_ = Phase::kStopping;
  if (slots_.counts().running > 0) step_.emit(stop);
}

}  // namespace roundel::launcher
