#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>

#include "agent/process/death_watch.h"
#include "control/child.h"
#include "control/event_loop.h"
#include "control/signals.h"

namespace roundel::agent {

/// The lives of this host's workers, and of whatever they start. It reaps every child of the process, which
/// must be a subreaper with SIGCHLD blocked. Use it on the loop's thread.
class Supervisor {
 public:
  /// `stopped` tells whether the worker had been signalled by stop().
  using OnExit = std::function<void(uint32_t slot, Exit exit, bool stopped)>;

  /// `grace` is the time from the signal that asks a worker to stop until SIGKILL.
  ///
  /// A wrapper script dies of that signal at once, while the program below it may still be saving its state.
  /// So if `is_at_work` says so, a stopped worker lasts until its process group is empty or the grace is
  /// over.
  Supervisor(EventLoop& loop, Duration grace, std::function<bool(uint32_t slot)> is_at_work, OnExit on_exit);

  /// Throws Failure if the program cannot be started.
  pid_t start(uint32_t slot, const Spawn& spawn);

  /// Passes a signal to every worker's process group.
  void signal(int number);

  /// Sends each worker's group the signal after its delay, and SIGKILL after the grace period. No worker is
  /// asked twice. With SIGKILL, sweep() has no patience either.
  void stop(int number, const std::function<Duration(uint32_t slot)>& delay_of);

  /// The same with SIGTERM for one worker, if it still runs.
  void stop_one(uint32_t slot, Duration delay);

  /// From now on, what is left of a worker's process group is killed when the worker ends: its successor
  /// needs the GPU.
  void end_groups_with_their_workers() { ends_groups_ = true; }

  /// For workers that start from now on: `on_dying` may be told of a fatal signal before OnExit is, unless
  /// the worker has been asked to stop.
  void report_deaths_early(std::function<void(uint32_t slot, Exit exit)> on_dying) {
    on_dying_ = std::move(on_dying);
  }

  /// Sends SIGKILL to the group of a worker that has not been reported as ended. One that is stuck in the
  /// kernel is reported as ended all the same, some seconds later.
  void kill(uint32_t slot);

  /// `collect` is asked first about each other child that has ended, and returns whether it has reaped it.
  void share_reaping(std::function<bool(pid_t)> collect) { collect_other_ = std::move(collect); }

  /// Once every worker has ended, ends all that they left running. Calls `done` when nothing is left.
  void sweep(Callback done);

 private:
  struct Worker {
    explicit Worker(EventLoop& loop) : timer(loop), last_wait(loop) {}
    std::optional<Child> child;
    std::optional<DeathWatch> death;
    Timer timer;
    Timer last_wait;  ///< After SIGKILL.
    bool stopped = false;
    std::optional<Exit> exit;  ///< Set while the rest of its process group is awaited.
  };

  void ask_to_stop(uint32_t slot, int number);
  void retire(uint32_t slot, Exit exit);
  void retire_empty_groups();
  [[nodiscard]] bool reap();
  void continue_sweep();
  void end_sweep();

  EventLoop& loop_;
  Duration grace_;
  std::function<bool(uint32_t)> is_at_work_;
  OnExit on_exit_;
  std::function<void(uint32_t, Exit)> on_dying_;
  std::function<bool(pid_t)> collect_other_;
  std::map<uint32_t, Worker> workers_;  ///< By slot; those that still run.
  std::set<pid_t> terminated_groups_;   ///< Have had their SIGTERM.
  std::optional<Time> grace_end_;       ///< Set once the job is being stopped.
  bool ends_groups_ = false;
  Callback on_swept_;
  Timer sweep_timer_;
  SignalWatch orphans_;
};

}  // namespace roundel::agent
