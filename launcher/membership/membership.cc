#include "launcher/membership/membership.h"

#include <utility>

#include "common/concat.h"
#include "control/signals.h"

namespace roundel::launcher {
namespace {

using Blame = Verdict::Blame;

constexpr int kSignalledStatus = 128;

}  // namespace

Membership::Membership(const std::vector<Host>& hosts, Settings settings) : settings_(settings) {
  for (const Host& host : hosts) {
    HostState& state = hosts_.emplace_back(HostState{.name = host.name});
    for (uint32_t slot = 0; slot < host.slots; ++slot) state.workers.push_back({.rank = size_++});
  }
}

std::vector<Action> Membership::on(const Event& event, Time now) {
  now_ = now;
  std::visit([this](const auto& which) { handle(which); }, event);
  if ((phase_ == Phase::kRunning || phase_ == Phase::kStopping) && running_ == 0) {
    phase_ = Phase::kFinished;
    actions_.emplace_back(action::Finish{});
  }
  return std::exchange(actions_, {});
}

void Membership::handle(const event::Heard& heard) { hosts_.at(heard.host).last_heard = now_; }

void Membership::handle(const event::Settled& settled) {
  if (phase_ != Phase::kPreparing) return;
  hosts_.resize(settled.slots.size());
  size_ = 0;
  for (size_t host = 0; host < hosts_.size(); ++host) {
    hosts_[host].workers.resize(settled.slots[host]);
    for (Worker& worker : hosts_[host].workers) worker.rank = size_++;
  }
}

void Membership::handle(const event::HostReady& ready) {
  if (phase_ != Phase::kPreparing || std::exchange(hosts_.at(ready.host).ready, true)) return;
  if (++ready_hosts_ < hosts_.size()) return;
  phase_ = Phase::kRunning;
  running_ = size_;
  actions_.emplace_back(action::Start{});
}

void Membership::handle(const event::HostDone& done) { hosts_.at(done.host).last_heard.reset(); }

void Membership::handle(const event::HostLost& lost) {
  HostState& host = hosts_.at(lost.host);
  if (std::exchange(host.lost, true)) return;
  actions_.emplace_back(action::Drop{lost.host});
  for (uint32_t slot = 0; slot < host.workers.size(); ++slot) {
    if (Worker* worker = find_running({lost.host, slot})) {
      move(*worker, Standing::kEnded);
      announce_departure({lost.host, slot}, lost.reason, false);
    }
  }
  handle(event::Fault{.reason = lost.reason, .host = lost.host});
}

void Membership::handle(const event::Joined& joined) {
  Worker* worker = find_running(joined.worker);
  // A member's Joined crossed the formation on its way, and its agent has given it that generation.
  if (worker == nullptr || worker->standing != Standing::kOutside) return;
  move(*worker, Standing::kWaiting);
  if (!closed_because_.empty()) return refuse(joined.worker);
  if (waiting_ == size_) form();
}

void Membership::handle(const event::Left& left) {
  Worker* worker = find_running(left.worker);
  if (worker == nullptr) return;
  if (worker->standing == Standing::kWaiting && left.generation == Generation{}) {
    return move(*worker, Standing::kOutside);
  }
  if (left.generation != generation_) return;
  if (worker->standing != Standing::kMember) {
    if (left.cause == event::Left::Cause::kFault) announce_departure(left.worker, left.reason, false);
    return;
  }
  move(*worker, Standing::kOutside);
  if (left.cause == event::Left::Cause::kFault) {
    worker->blame = Blame::kWitness;
    worker->context = left.reason;
  } else if (left.cause == event::Left::Cause::kConsequence) {
    worker->blame = Blame::kConsequence;
    if (first_departure_) worker->context = first_departure_->reason;
  }
  announce_departure(left.worker, left.reason, left.cause != event::Left::Cause::kFault);
}

void Membership::handle(const event::Ended& ended) {
  Worker* worker = find_running(ended.worker);
  if (worker == nullptr) return;
  if (worker->standing == Standing::kMember || ended.status != 0) {
    announce_departure(ended.worker, ended.reason, ended.status == 0);
  }
  move(*worker, Standing::kEnded);
  close_doors(ended.reason);
  if (ended.stopped) return note_stopped(ended.worker, *worker);
  if (ended.status == 0) return;

  Cause cause{.kind = Cause::Kind::kWorker,
              .status = ended.status,
              .reason = ended.reason,
              .rank = worker->rank,
              .host = hosts_[ended.worker.host].name,
              .signal = ended.signal,
              .out_of_memory = ended.out_of_memory};
  // No program answers bad news with SIGKILL, and a peer can see its sockets close before its agent sees it
  // die.
  if (ended.status == kSignalledStatus + SIGKILL) {
    verdict_.consider(Blame::kOwn, std::move(cause));
  } else {
    const bool only_aborted = ended.aborted && worker->blame == Blame::kOwn;
    cause.context = worker->context;
    verdict_.consider(only_aborted ? Blame::kConsequence : worker->blame, std::move(cause));
  }
  action::Stop order{.signal = SIGTERM, .after_report = true};
  if ((ended.aborted || worker->blame != Blame::kOwn) && first_departure_ &&
      find_running(first_departure_->worker) != nullptr) {
    order.awaited = first_departure_->worker;
    if (phase_ == Phase::kRunning) awaited_ = order.awaited;
  }
  stop(order);
}

void Membership::handle(const event::Fault& fault) {
  verdict_.consider(Blame::kOwn, {.kind = fault.host ? Cause::Kind::kHost : Cause::Kind::kLauncher,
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

void Membership::handle(const event::Tick& /*tick*/) {
  // If we were paused ourselves, the hosts' messages may be waiting to be read.
  const bool paused = last_tick_ && now_ - *last_tick_ > settings_.host_timeout / 2;
  last_tick_ = now_;
  for (uint32_t index = 0; index < hosts_.size(); ++index) {
    HostState& host = hosts_[index];
    if (host.lost || !host.last_heard) continue;
    if (paused) host.last_heard = now_;
    if (now_ - *host.last_heard <= settings_.host_timeout) continue;
    const auto seconds = std::chrono::duration_cast<std::chrono::seconds>(settings_.host_timeout).count();
    handle(event::HostLost{index, concat(host.name, " has been silent for ", seconds, " s")});
  }
}

Membership::Worker* Membership::find_running(WorkerId id) {
  std::vector<Worker>& workers = hosts_.at(id.host).workers;
  if (running_ == 0 || id.slot >= workers.size()) return nullptr;
  return workers[id.slot].standing == Standing::kEnded ? nullptr : &workers[id.slot];
}

void Membership::move(Worker& worker, Standing standing) {
  if (worker.standing == Standing::kWaiting) --waiting_;
  if (standing == Standing::kWaiting) ++waiting_;
  if (standing == Standing::kEnded) --running_;
  worker.standing = standing;
}

void Membership::note_stopped(WorkerId id, const Worker& worker) {
  verdict_.note_stopped(worker.rank);
  if (id != awaited_ || worker.blame != Blame::kOwn) return;
  // Its own status never came, but it still explains the others' failure better than they do.
  const std::string& host = hosts_[id.host].name;
  verdict_.consider(Blame::kWitness,
                    {.kind = Cause::Kind::kWorker,
                     .status = verdict_.status(),
                     .reason = concat("rank ", worker.rank, " on ", host,
                                      " left the job first, and was stopped before it had exited"),
                     .rank = worker.rank,
                     .host = host});
}

void Membership::form() {
  generation_ = {settings_.epoch, generation_.counter + 1};
  first_departure_.reset();
  failure_announced_ = false;
  action::Form formation{.generation = generation_};
  for (uint32_t host = 0; host < hosts_.size(); ++host) {
    action::Form::Member& member = formation.ring.emplace_back(action::Form::Member{.host = host});
    for (Worker& worker : hosts_[host].workers) {
      move(worker, Standing::kMember);
      worker.blame = Blame::kOwn;
      worker.context.clear();
      member.slots.push_back(member.slots.size());
    }
  }
  actions_.emplace_back(std::move(formation));
}

void Membership::refuse(WorkerId id) {
  Worker& worker = hosts_[id.host].workers[id.slot];
  move(worker, Standing::kOutside);
  worker.blame = Blame::kConsequence;
  worker.context = closed_because_;
  actions_.emplace_back(action::Refuse{id, concat("the workers cannot all join: ", closed_because_)});
}

void Membership::close_doors(const std::string& reason) {
  if (!closed_because_.empty()) return;
  closed_because_ = reason;
  for (uint32_t host = 0; host < hosts_.size(); ++host) {
    for (uint32_t slot = 0; slot < hosts_[host].workers.size(); ++slot) {
      if (hosts_[host].workers[slot].standing == Standing::kWaiting) refuse({host, slot});
    }
  }
}

// Two announcements a generation at most, so that a job's end costs messages in proportion to its hosts.
void Membership::announce_departure(WorkerId id, const std::string& reason, bool orderly) {
  if (generation_ == Generation{} || failure_announced_ || (orderly && first_departure_)) return;
  if (!first_departure_) first_departure_ = {id, reason};
  failure_announced_ = !orderly;
  actions_.emplace_back(action::Abort{generation_, hosts_[id.host].workers[id.slot].rank, reason, orderly});
}

void Membership::stop(action::Stop order) {
  if (phase_ != Phase::kPreparing && phase_ != Phase::kRunning) return;
  phase_ = Phase::kStopping;
  if (running_ > 0) actions_.emplace_back(order);
}

}  // namespace roundel::launcher
