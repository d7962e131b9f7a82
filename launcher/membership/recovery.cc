#include "launcher/membership/recovery.h"

#include <algorithm>
#include <csignal>
#include <utility>

#include "common/concat.h"

namespace roundel::launcher {
namespace {

bool was_killed_from_outside(const event::Ended& ended) {
  return !ended.out_of_memory &&
         (ended.status == kSignalledStatus + SIGKILL || ended.status == kSignalledStatus + SIGTERM);
}

}  // namespace

void Recovery::on_left(const event::Left& left) {
  using enum event::Left::Cause;
  WorkerState& worker = slots_[left.worker];
  const bool is_fault = left.cause >= kFault;
  const bool was_member = worker.standing == Standing::kMember;
  if (left.generation != rendezvous_.generation() || !(was_member || is_fault)) return;
  if (was_member) slots_.move(worker, Standing::kOutside);
  if (was_member && is_fault) {
    worker.blame = left.cause == kFault ? Verdict::Blame::kWitness : Verdict::Blame::kOwn;
    worker.context = left.reason;
  } else if (left.cause == kConsequence) {
    worker.blame = Verdict::Blame::kConsequence;
    if (const auto& first = rendezvous_.first_departure()) worker.context = first->reason;
  }
  if (worker.role != Role::kVeteran) return;

  const bool is_first_fault = was_member && is_fault && policy_.rescales() && !rendezvous_.has_failed();
  rendezvous_.announce_departure(left.worker, left.reason, !is_fault);
  if (left.cause == kFatal) return lifecycle_.fail(left);
  if (!is_first_fault) return;
  changes_.add(left.reason, true);
  if (!left.peer && left.cause == kFault) reporter_ = left.worker;
  const std::optional<WorkerId> peer = left.peer ? rendezvous_.find_member(*left.peer) : std::nullopt;
  if (!peer || peer->host == left.worker.host) return;
  std::vector<uint32_t> others;
  for (uint32_t host = 0; host < slots_.hosts.size(); ++host) {
    if (slots_.hosts[host].presence == Presence::kReady && host != peer->host && host != left.worker.host)
      others.push_back(host);
  }
  links_.begin(left.worker.host, peer->host, others);
}

void Recovery::on_ended(event::Ended ended) {
  WorkerState& worker = slots_[ended.worker];
  const bool is_veteran = worker.role == Role::kVeteran;
  // Only a recovery is in a hurry.
  if (ended.is_early && !(is_veteran && staffing_.tolerates_loss())) return;
  const bool has_crashed = ended.status != 0 && !ended.stopped;
  if (is_veteran && ended.status == 0 && !ended.stopped) {
    const bool says_when_finished = slots_.stage == Stage::kElasticFunction;
    if (says_when_finished && !worker.has_finished) {
      ended.status = kUnfinishedStatus;
      ended.reason += " before it had finished its elastic function";
    } else if (worker.has_failed && (says_when_finished || !policy_.is_static())) {
      ended.status = kUnfinishedStatus;
      ended.reason += ", though its program had failed";
    }
  }
  // One that has saved and left, as it was told to, must not cut its peers' last operation short. An
  // unfinished one that has not left may have been in the middle of an operation.
  if (is_veteran && (worker.standing == Standing::kMember || has_crashed))
    rendezvous_.announce_departure(ended.worker, ended.reason, ended.status == 0);
  const bool was_dismissed = worker.role == Role::kDismissed;
  ended.is_early ? slots_.move(worker, Standing::kOutside, Role::kDismissed)
                 : slots_.move(worker, Standing::kEmpty);
  worker.holds_commit = false;
  if (was_dismissed) return;
  if (!is_veteran) return on_newcomer_ended(ended);
  // A peer may see the sockets close before the agent sees the death, and no probe need then be waited for.
  if (has_crashed && !ended.signal.empty()) links_.forget_if_reported(ended.worker.host);

  // Whatever told a draining host's agent to stop may have told its workers too.
  const bool was_drained = slots_.hosts[ended.worker.host].draining && staffing_.tolerates_loss();
  if (ended.status == 0 && !ended.stopped && (worker.has_finished || !was_drained)) {
    if (!policy_.rescales() || !lifecycle_.is_training()) return lifecycle_.succeed(ended.reason);
    // Those that failed before anybody had called init have been replaced.
    if (!rendezvous_.has_formed() && finished_.empty()) has_fatal_loss_ = false;
    note_finished(ended.worker);
    return end_if_last();
  }
  if (!staffing_.tolerates_loss()) return lifecycle_.fail(ended);

  if (ended.status != 0) lifecycle_.blame(lifecycle_.survived, ended);
  if (worker.has_finished) note_finished(ended.worker);
  Loss loss = ended.status == 0 ? Loss::kHarmless : Loss::kFailsJob;
  if (was_killed_from_outside(ended)) loss = weigh_outside_loss(ended.worker);
  // A worker that merely does not handle the loss of another says nothing about its host.
  const bool is_own_fault = (worker.blame == Verdict::Blame::kOwn && !ended.aborted) || !ended.signal.empty();
  if (policy_.rescales()) penalise(ended.worker, is_own_fault);
  survive(ended.reason, loss);
}

void Recovery::on_newcomer_ended(const event::Ended& ended) {
  const bool is_spare = slots_[ended.worker].is_spare;
  if (is_spare && lifecycle_.is_ending()) return;
  if (is_spare && was_killed_from_outside(ended) && !rendezvous_.has_vacancy())
    health_.on_spare_killed(ended.worker);
  // A ban would cost the job its members on that host.
  penalise(ended.worker, !is_spare);
  step_.emit(action::Note{ended.reason + " before it had joined"});
}

void Recovery::on_host_lost(const event::HostLost& lost, const std::vector<WorkerId>& veterans) {
  lifecycle_.survived.consider(Verdict::Blame::kOwn, {.kind = Cause::Kind::kHost,
                                                      .status = kOwnFailureStatus,
                                                      .reason = lost.reason,
                                                      .host = slots_.hosts[lost.host].name});
  Loss loss = Loss::kHarmless;
  for (const WorkerId id : veterans) {
    if (slots_[id].has_finished) note_finished(id);
    loss = std::max(loss, weigh_outside_loss(id));
  }
  survive(lost.reason, loss);
}

// Rank 0 is the one that saves the model.
Recovery::Loss Recovery::weigh_outside_loss(WorkerId id) {
  health_.on_worker_lost(id);
  return slots_.stage == Stage::kElasticFunction && slots_[id].rank != 0 ? Loss::kHarmless : Loss::kFailsJob;
}

void Recovery::note_finished(WorkerId id) {
  finished_.push_back(lifecycle_.cause_at(id, kUnfinishedStatus,
                                          slots_.name_of(id) + " finished while others still trained"));
}

void Recovery::survive(const std::string& reason, Loss loss) {
  if (policy_.on_failure == Policy::OnFailure::kRestart) {
    finished_.clear();
    return staffing_.restart_after_failure(reason);
  }
  rendezvous_.has_formed() ? changes_.add(reason, true) : step_.emit(action::Note{reason});
  has_fatal_loss_ = has_fatal_loss_ || loss == Loss::kFailsJob;
  end_if_last();
}

void Recovery::penalise(WorkerId id, bool may_ban) {
  if (slots_.is_leaving(id) || !health_.on_worker_failed(id, slots_[id].admitted_at, may_ban)) return;
  health_.ban(id.host, slots_.hosts[id.host].name);
  let_go(id.host, slots_.hosts[id.host].name + " is set aside");
}

void Recovery::end_if_last() {
  const bool has_finished = !finished_.empty() && slots_.counts().waiting_veterans() == 0;
  // Without a state, nothing shows whether the others could go on.
  const bool is_last = slots_.counts().veterans == 0 || (has_fatal_loss_ && slots_.stage < Stage::kStateSync);
  if (!has_finished) return slots_.counts().veterans == 0 ? lose_state() : void();
  if (!is_last) return;
  if (has_fatal_loss_) {
    const bool were_few =
        slots_.stage == Stage::kElasticFunction && 2 * finished_.size() < rendezvous_.size();
    return lifecycle_.give_up(were_few ? finished_[0].reason : "");
  }
  if (lifecycle_.survived.failed() && checkpoints_.lacks_closed_commit())
    return lifecycle_.give_up(
        "training has finished, but its last checkpoint lacks a part; run the job again");
  if (lifecycle_.survived.failed() && rendezvous_.has_formed())
    step_.emit(action::Note{lifecycle_.survived.cause().reason + ", when training no longer needed it"});
  lifecycle_.succeed("the job has ended");
}

void Recovery::lose_state() {
  const std::string reason = "no worker that holds the state is left";
  if (!policy_.has_checkpoints || !rendezvous_.has_formed() || slots_.stage < Stage::kStateSync)
    return lifecycle_.give_up(reason);
  newest_ = {};
  resumes_from_disk_ = true;
  const std::string news = reason + ", so the job resumes from its newest checkpoint";
  if (slots_.counts().veterans != 0) return step_.emit(action::Note{news});
  health_.on_total_loss();
  if (!std::exchange(is_reviewed_, true)) health_.on_generation_ended(checkpoints_.newest().value_or(0));
  staffing_.restart(concat(lifecycle_.survived.cause().reason, ", and ", news));
}

void Recovery::on_resumed(const event::Resumed& resumed) {
  if (std::exchange(resumes_from_disk_, false) && !resumed.from_disk && checkpoints_.newest() > 0U) {
    return lifecycle_.fail(event::Fault{
        .reason =
            "the new rank 0 finds no checkpoint, though the job has written some; give --checkpoint-dir a "
            "folder that all hosts share"});
  }
  rendezvous_.note_resumed();
  const uint64_t newest = resumed.keeps_ranks ? newest_.sequence : 0;
  if (resumed.from_disk) {
    const bool falls_back = resumed.keeps_ranks && newest_ != Commit{};
    checkpoints_.note_on_disk(resumed.sequence);
    step_.emit(action::Note{
        concat(falls_back ? concat("a part of commit ", newest, " was lost with its copy, so the job ") : "",
               "resumed from the checkpoint of commit ", resumed.sequence)});
    if (resumed.keeps_ranks && !fall_back(resumed.sequence)) return;
  }
  changes_.report(rendezvous_.size(), &resumed, newest - std::min(newest, resumed.sequence));
}

// From now on, progress counts from there.
bool Recovery::fall_back(uint64_t sequence) {
  checkpoints_.on_fallback(sequence);
  for (const WorkerId id : slots_.running()) {
    std::optional<uint64_t>& admitted_at = slots_[id].admitted_at;
    if (admitted_at > sequence) admitted_at = sequence;
  }
  if (!health_.on_fallback(sequence)) return true;
  lifecycle_.give_up(concat("the job has gone back to the checkpoint of commit ", sequence, ' ',
                            HostHealth::kMostFruitlessRecoveries,
                            " times without writing a newer one, and this time ", changes_.first()));
  return false;
}

void Recovery::evict(WorkerId id, const std::string& because, bool may_ban) {
  WorkerState& worker = slots_[id];
  if (lifecycle_.is_closed() || worker.role == Role::kDismissed) return;
  const std::string reason = concat(slots_.name_of(id), " was evicted, since ", because);
  const bool is_veteran = worker.role == Role::kVeteran;
  if (is_veteran) {
    const auto is_it = [id](WorkerId other) { return other == id; };
    // Each part has a copy, so only a second loss can take one.
    const bool may_lose_part = slots_.keeps_ranks && policy_.has_checkpoints && rendezvous_.has_failed() &&
                               !slots_.can_do_without(is_it);
    rendezvous_.announce_departure(id, reason, false);
    lifecycle_.survived.consider(Verdict::Blame::kOwn, lifecycle_.cause_at(id, kOwnFailureStatus, reason));
    if (worker.holds_commit && (may_lose_part || !slots_.has_holder_besides(is_it)))
      return evict_last_holder(id, {because, may_ban});
  }
  step_.emit(action::Note{reason});
  step_.emit(action::Kill{id, because});
  slots_.move(worker, Standing::kOutside, Role::kDismissed);
  worker.holds_commit = false;
  penalise(id, may_ban);
  if (is_veteran) survive(slots_.name_of(id) + " was evicted", Loss::kFailsJob);
}

void Recovery::evict_last_holder(WorkerId id, Eviction eviction) {
  if (!policy_.has_checkpoints) return lifecycle_.give_up(slots_.name_of(id) + " alone holds the state");
  if (after_checkpoint_.empty()) checkpoints_.save_before_losing_holder();
  after_checkpoint_[id] = std::move(eviction);
  slots_[id].awaited_for = {};
}

void Recovery::abort_generation(const std::string& reason) {
  // No rank has left, but an Abort that is not orderly ends every wait, whichever rank it names.
  rendezvous_.announce_departure({}, reason, false);
  if (!staffing_.tolerates_loss()) return lifecycle_.fail(event::Fault{.reason = reason});
  lifecycle_.survived.consider(Verdict::Blame::kWitness, {.status = kOwnFailureStatus, .reason = reason});
  survive(reason, Loss::kHarmless);
}

void Recovery::let_go(uint32_t host, const std::string& why) {
  bool has_veteran = false;
  for (uint32_t slot = 0; slot < slots_.hosts[host].workers.size(); ++slot) {
    const WorkerState* worker = slots_.find_running({host, slot});
    if (worker == nullptr || worker->role == Role::kDismissed || !slots_.is_leaving({host, slot})) continue;
    if (policy_.on_failure == Policy::OnFailure::kRestart) {
      if (!worker->has_finished) staffing_.restart(why);
    } else if (worker->role == Role::kVeteran && rendezvous_.has_formed()) {
      has_veteran = true;
    } else {
      rendezvous_.dismiss({host, slot}, why);
    }
  }
  if (!has_veteran) return;
  rendezvous_.note_leaving_member();
  changes_.add(why);
}

void Recovery::advance() {
  if (lifecycle_.phase() == Lifecycle::Phase::kFinished || lifecycle_.is_closed() ||
      staffing_.is_restarting())
    return;
  if (!checkpoints_.is_saving()) {
    for (const auto& [id, eviction] : std::exchange(after_checkpoint_, {})) {
      WorkerState* worker = slots_.find_running(id);
      if (worker != nullptr && std::exchange(worker->holds_commit, false))
        evict(id, eviction.because, eviction.may_ban);
    }
  }
  const SlotTable::Counts& counts = slots_.counts();
  if (counts.waiting_veterans() != 0) {
    for (const Cause& early : std::exchange(finished_, {})) {
      lifecycle_.survived.consider(Verdict::Blame::kOwn, early);
      rendezvous_.has_formed() ? changes_.add(early.reason, true) : step_.emit(action::Note{early.reason});
    }
  }
  if (counts.awaited == 0 && counts.veterans != 0 && !links_.is_pending()) try_to_form();
  if (lifecycle_.is_closed()) return;
  rendezvous_.announce_change();
  rendezvous_.announce_spares();
}

bool Recovery::review_last_generation() {
  const Commit newest = slots_[rendezvous_.find_newest_holder()].progress.commit;
  if (newest != Commit{}) resumes_from_disk_ = false;
  if (newest == Commit{} && newest_ != Commit{}) {
    // A program may call init again after its training.
    const bool is_after_training = slots_[rendezvous_.find_newest_holder()].has_finished;
    if (!is_after_training) lose_state();
    if (lifecycle_.is_closed()) return false;
  }
  newest_ = newest;
  if (std::exchange(is_reviewed_, true)) return true;

  health_.on_generation_ended(std::max(newest.sequence, checkpoints_.newest().value_or(0)));
  evict_for_links(links_.conclude(health_.has_progressed()));
  const std::optional<WorkerId> reporter = std::exchange(reporter_, std::nullopt);
  const WorkerState* worker = reporter ? slots_.find_running(*reporter) : nullptr;
  if (reporter && worker != nullptr && worker->role == Role::kVeteran &&
      health_.on_error_reported(*reporter) &&
      slots_.can_do_without([&](WorkerId other) { return other == reporter; }))
    evict(*reporter, "it alone keeps failing", false);
  return !lifecycle_.is_closed();
}

void Recovery::evict_for_links(const LinkDiagnosis::Finding& finding) {
  if (finding.suspects.empty()) return;
  const auto can_spare = [this](uint32_t host) {
    return newest_ == Commit{} || slots_.can_do_without([host](WorkerId id) { return id.host == host; });
  };
  const uint32_t host = std::ranges::max(finding.suspects, {}, [&](uint32_t each) {
    return std::tuple(can_spare(each), link_guess_ && link_guess_->second == each,
                      -int64_t{slots_.hosts[each].slots}, slots_.hosts[each].seniority);
  });
  const std::string& name = slots_.hosts[host].name;
  std::string partners;
  for (const uint32_t other : finding.partners.at(host))
    partners += concat(partners.empty() ? "" : ", ", slots_.hosts[other].name);
  const std::string reason = concat(name, " is set aside, since its links to ", partners, " are broken");
  lifecycle_.survived.consider(
      Verdict::Blame::kOwn,
      {.kind = Cause::Kind::kHost, .status = kOwnFailureStatus, .reason = reason, .host = name});
  if (!can_spare(host) && !(slots_.keeps_ranks && policy_.has_checkpoints))
    return lifecycle_.give_up(
        name + (slots_.keeps_ranks ? " alone holds a part of the state" : " alone holds the state"));
  step_.emit(action::Note{reason});
  health_.ban(host, name);
  // A second broken link shows that the guess about the first was wrong.
  if (link_guess_ && link_guess_->second == host) health_.pardon(link_guess_->first);
  link_guess_.reset();
  if (finding.suspects.size() == 2)
    link_guess_ = {host, finding.suspects[finding.suspects[0] == host ? 1 : 0]};
  // It could not even pass its state on.
  for (const WorkerId id : slots_.running()) {
    if (id.host != host || slots_[id].role == Role::kDismissed) continue;
    health_.on_worker_lost(id);
    rendezvous_.dismiss(id, reason);
  }
}

void Recovery::try_to_form() {
  const SlotTable::Counts& counts = slots_.counts();
  const bool may_be_enough = counts.veterans + counts.standby >= policy_.min_size;
  if (policy_.rescales()) {
    // Finding the newest holder takes a pass over all workers, so a job that waits does so only for news.
    if ((may_be_enough || !is_reviewed_) && !review_last_generation()) return;
    if (counts.veterans == 0) return;
  }
  const WorkerId holder =
      may_be_enough || !policy_.rescales() ? rendezvous_.find_newest_holder() : WorkerId{};
  const std::vector<WorkerId> members =
      may_be_enough || !policy_.rescales() ? rendezvous_.select_members(holder) : std::vector<WorkerId>();
  if (members.empty())
    return newest_ == Commit{} ? void() : checkpoints_.save_before_waiting(newest_.sequence);

  if (policy_.rescales() && policy_.reset_limit && rendezvous_.generation().counter > *policy_.reset_limit) {
    return lifecycle_.give_up(
        concat("the job has changed more often than --reset-limit ", *policy_.reset_limit, " allows"));
  }
  const std::optional<Rendezvous::Departure>& first = rendezvous_.first_departure();
  if (policy_.rescales() && (slots_[holder].progress.keeps_state || resumes_from_disk_) &&
      rendezvous_.has_formed()) {
    // Such as a program that retries of its own accord.
    if (changes_.first().empty() && first && !health_.has_progressed()) changes_.add(first->reason, true);
    if (health_.on_recovery()) {
      return lifecycle_.give_up(concat("the job has recovered ", HostHealth::kMostFruitlessRecoveries,
                                       " times in a row with no new commit, and this time ",
                                       changes_.first()));
    }
  }
  lifecycle_.survived = {};
  has_fatal_loss_ = is_reviewed_ = false;
  staffing_.note_formed();
  rendezvous_.form(members, resumes_from_disk_ ? checkpoints_.newest().value_or(0) : newest_.sequence);
}

}  // namespace roundel::launcher
