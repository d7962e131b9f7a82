#pragma once

#include <sys/types.h>

#include <functional>
#include <map>

#include "common/fd.h"
#include "control/event_loop.h"

namespace roundel::agent {

/// Tells at once that a signal is killing a process. Its status and the end of its sockets come only after
/// the kernel has freed its memory, which takes time in proportion to that.
///
/// Only the last thread to go does that work, so of any two threads one ends early, and has the status too.
/// It needs Linux 6.15, and two threads beside the first; otherwise it never calls.
class DeathWatch {
 public:
  /// `on_death` gets the signal, and is called once at most.
  DeathWatch(EventLoop& loop, pid_t process, std::function<void(int signal)> on_death);

 private:
  struct Thread {
    Thread(EventLoop& loop, Fd opened) : pidfd(std::move(opened)), watch(loop, pidfd.get()) {}
    Fd pidfd;
    Watch watch;
  };

  void find_threads_soon();
  void find_threads();
  void on_thread_ended(pid_t id);

  EventLoop& loop_;
  pid_t process_;
  std::function<void(int)> on_death_;
  std::map<pid_t, Thread> threads_;
  Timer next_search_;
};

}  // namespace roundel::agent
