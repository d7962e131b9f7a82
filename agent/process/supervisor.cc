#include "agent/process/supervisor.h"

#include <sys/wait.h>

#include <algorithm>

#include "agent/process/descendants.h"

namespace roundel::agent {
namespace {

// Some leftovers end by themselves just after their worker, such as a `tee` that still has lines to copy.
constexpr Duration kLeftoverPause{100};
// From SIGTERM to SIGKILL, for the leftovers of a job that nobody stopped.
constexpr Duration kLeftoverGrace{1000};
// A process that frees much memory takes seconds. One on a dead mount, or in a sick driver, takes for ever.
constexpr Duration kTimeToDie{30'000};

bool has_members(pid_t group) { return ::kill(-group, 0) == 0; }

}  // namespace

Supervisor::Supervisor(EventLoop& loop, Duration grace, std::function<bool(uint32_t)> is_at_work,
                       OnExit on_exit)
    : loop_(loop),
      grace_(grace),
      is_at_work_(std::move(is_at_work)),
      on_exit_(std::move(on_exit)),
      sweep_timer_(loop),
      orphans_(loop, {SIGCHLD}, [this](int) { continue_sweep(); }) {}

pid_t Supervisor::start(uint32_t slot, const Spawn& spawn) {
  Worker& worker = workers_.try_emplace(slot, loop_).first->second;
  try {
    worker.child.emplace(loop_, spawn, [this, slot](Exit exit) {
      Worker& ended = workers_.at(slot);
      const bool in_grace = ended.stopped && ended.timer.pending();
      if (!in_grace || !has_members(ended.child->pid()) || !is_at_work_(slot)) return retire(slot, exit);
      ended.exit = exit;
    });
  } catch (...) {
    workers_.erase(slot);
    throw;
  }
  if (!on_dying_) return worker.child->pid();
  worker.death.emplace(loop_, worker.child->pid(), [this, slot](int signal) {
    if (workers_.at(slot).stopped) return;
    // What it has started must not go on as a worker that the job has replaced.
    kill(slot);
    on_dying_(slot, Exit{.signal = signal});
  });
  return worker.child->pid();
}

void Supervisor::signal(int number) {
  for (auto& [slot, worker] : workers_) worker.child->signal_group(number);
}

void Supervisor::stop(int number, const std::function<Duration(uint32_t)>& delay_of) {
  // Whoever is dead already was not stopped by us, and may be the cause of it all.
  (void)reap();
  for (auto& [slot, worker] : workers_) {
    if (worker.stopped && number != SIGKILL) continue;
    worker.timer.start(delay_of(slot), [this, number, id = slot] { ask_to_stop(id, number); });
  }
  if (number != SIGKILL) return;
  grace_end_ = steady_now();
  if (sweep_timer_.pending()) end_sweep();
}

void Supervisor::stop_one(uint32_t slot, Duration delay) {
  const auto worker = workers_.find(slot);
  if (worker == workers_.end() || worker->second.stopped) return;
  worker->second.timer.start(delay, [this, slot] { ask_to_stop(slot, SIGTERM); });
}

void Supervisor::ask_to_stop(uint32_t slot, int number) {
  Worker& worker = workers_.at(slot);
  worker.stopped = true;
  if (number == SIGKILL) return kill(slot);
  worker.child->signal_group(number);
  // A stopped process would not run its handler.
  worker.child->signal_group(SIGCONT);
  if (number == SIGTERM) terminated_groups_.insert(worker.child->pid());
  grace_end_ = steady_now() + grace_;
  worker.timer.start(grace_, [this, slot] { kill(slot); });
}

void Supervisor::kill(uint32_t slot) {
  Worker& worker = workers_.at(slot);
  if (!worker.exit) {
    worker.child->signal_group(SIGKILL);
    return worker.last_wait.start(kTimeToDie, [this, slot] {
      Worker& stuck = workers_.at(slot);
      stuck.child->abandon();
      stuck.exit = stuck.exit.value_or(Exit{.signal = SIGKILL});
      kill(slot);
    });
  }
  // The sweep ends what is left of its group.
  retire(slot, *worker.exit);
  continue_sweep();
}

void Supervisor::retire(uint32_t slot, Exit exit) {
  const bool stopped = workers_.at(slot).stopped;
  if (ends_groups_) {
    const pid_t group = workers_.at(slot).child->pid();
    if (has_members(group)) ::kill(-group, SIGKILL);
    terminated_groups_.erase(group);
  }
  workers_.erase(slot);
  on_exit_(slot, exit, stopped);
}

void Supervisor::retire_empty_groups() {
  for (auto next = workers_.begin(); next != workers_.end();) {
    const auto& [slot, worker] = *next++;
    const std::optional<Exit> exit = worker.exit;
    if (exit && !has_members(worker.child->pid())) retire(slot, *exit);
  }
}

void Supervisor::sweep(Callback done) {
  on_swept_ = std::move(done);
  continue_sweep();
}

// Returns whether any child is left.
bool Supervisor::reap() {
  while (true) {
    siginfo_t ended{};
    if (::waitid(P_ALL, 0, &ended, WEXITED | WNOHANG | WNOWAIT) != 0) return false;
    if (ended.si_pid == 0) return true;
    const auto worker = std::find_if(workers_.begin(), workers_.end(), [&](const auto& entry) {
      return entry.second.child->running() && entry.second.child->pid() == ended.si_pid;
    });
    if (worker != workers_.end()) {
      worker->second.child->collect();
    } else if (!collect_other_ || !collect_other_(ended.si_pid)) {
      ::waitpid(ended.si_pid, nullptr, 0);
    }
  }
}

void Supervisor::continue_sweep() {
  const bool children_left = reap();
  retire_empty_groups();
  if (!on_swept_ || !workers_.empty()) return;
  if (!children_left) return end_sweep();
  if (sweep_timer_.pending()) return;
  sweep_timer_.start(kLeftoverPause, [this] {
    signal_descendants(SIGTERM, terminated_groups_);
    // A wrapper script dies of SIGTERM at once. The program below it keeps the rest of the grace period.
    const Duration patience = grace_end_ ? std::chrono::ceil<Duration>(*grace_end_ - steady_now())
                                         : std::min(grace_, kLeftoverGrace);
    sweep_timer_.start(patience, [this] { end_sweep(); });
  });
}

void Supervisor::end_sweep() {
  sweep_timer_.cancel();
  end_descendants();
  std::exchange(on_swept_, nullptr)();
}

}  // namespace roundel::agent
