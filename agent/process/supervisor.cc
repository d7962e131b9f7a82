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

Time now() { return std::chrono::steady_clock::now(); }

}  // namespace

Supervisor::Supervisor(EventLoop& loop, Duration grace, OnExit on_exit)
    : loop_(loop),
      grace_(grace),
      on_exit_(std::move(on_exit)),
      sweep_timer_(loop),
      orphans_(loop, {SIGCHLD}, [this](int) { continue_sweep(); }) {}

void Supervisor::start(uint32_t slot, const Spawn& spawn) {
  Worker& worker = workers_.try_emplace(slot, loop_).first->second;
  try {
    worker.child.emplace(loop_, spawn, [this, slot](Exit exit) {
      const bool stopped = workers_.at(slot).stopped;
      workers_.erase(slot);
      on_exit_(slot, exit, stopped);
    });
  } catch (...) {
    workers_.erase(slot);
    throw;
  }
}

void Supervisor::signal(int number) {
  for (auto& [slot, worker] : workers_) worker.child->signal_group(number);
}

void Supervisor::stop(int number, const std::function<Duration(uint32_t)>& delay_of) {
  // Whoever is dead already was not stopped by us, and may be the cause of it all.
  (void)reap();
  for (auto& [slot, worker] : workers_) {
    if (worker.stopped && number != SIGKILL) continue;
    worker.timer.start(delay_of(slot), [this, number, target = &worker] { ask_to_stop(*target, number); });
  }
  if (number != SIGKILL) return;
  grace_end_ = now();
  if (sweep_timer_.pending()) end_sweep();
}

void Supervisor::ask_to_stop(Worker& worker, int number) {
  worker.stopped = true;
  worker.child->signal_group(number);
  if (number == SIGKILL) return;
  // A stopped process would not run its handler.
  worker.child->signal_group(SIGCONT);
  if (number == SIGTERM) terminated_groups_.insert(worker.child->pid());
  grace_end_ = now() + grace_;
  worker.timer.start(grace_, [&worker] { worker.child->signal_group(SIGKILL); });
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
      return entry.second.child->pid() == ended.si_pid;
    });
    if (worker != workers_.end()) {
      worker->second.child->collect();
    } else {
      ::waitpid(ended.si_pid, nullptr, 0);
    }
  }
}

void Supervisor::continue_sweep() {
  const bool children_left = reap();
  if (!on_swept_ || !workers_.empty()) return;
  if (!children_left) return end_sweep();
  if (sweep_timer_.pending()) return;
  sweep_timer_.start(kLeftoverPause, [this] {
    signal_descendants(SIGTERM, terminated_groups_);
    // A wrapper script dies of SIGTERM at once. The program below it keeps the rest of the grace period.
    const Duration patience =
        grace_end_ ? std::chrono::ceil<Duration>(*grace_end_ - now()) : std::min(grace_, kLeftoverGrace);
    sweep_timer_.start(patience, [this] { end_sweep(); });
  });
}

void Supervisor::end_sweep() {
  sweep_timer_.cancel();
  end_descendants();
  std::exchange(on_swept_, nullptr)();
}

}  // namespace roundel::agent
