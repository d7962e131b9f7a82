#include "agent/process/death_watch.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <memory>
#include <utility>

#include "agent/process/pidfd.h"
#include "common/concat.h"

namespace roundel::agent {
namespace {

// From linux/pidfd.h, which older systems lack.
constexpr int kPidfdThread = O_EXCL;

constexpr size_t kWatchedThreads = 2;

/// The signal that has killed the whole process of a thread that is gone, or 0. It does not read the
/// process's files in /proc, which could leave us with the last reference to its memory, and so with the
/// work.
int fatal_signal(const Fd& thread) {
  const int status = wait_status_of(thread).value_or(0);
  // A seccomp filter may kill one thread alone.
  return WIFSIGNALED(status) && WTERMSIG(status) != SIGSYS ? WTERMSIG(status) : 0;
}

/// Freeing the memory takes as much CPU time as the recovery that it competes with. The process leads its own
/// session, and where the kernel shares time between sessions first, only the session's priority counts.
void lower_priority(pid_t process) {
  constexpr int kNice = 10;
  ::setpriority(PRIO_PGRP, process, kNice);
  const Fd session(::open(concat("/proc/", process, "/autogroup").c_str(), O_WRONLY | O_CLOEXEC));
  const std::string text = concat(kNice);
  [[maybe_unused]] const ssize_t written = ::write(session.get(), text.data(), text.size());
}

}  // namespace

DeathWatch::DeathWatch(EventLoop& loop, pid_t process, std::function<void(int)> on_death)
    : loop_(loop), process_(process), on_death_(std::move(on_death)), next_search_(loop) {
  find_threads_soon();
}

void DeathWatch::find_threads_soon() {
  next_search_.start(Duration(200), [this] { find_threads(); });
}

// The oldest come first, and are the likeliest to last.
void DeathWatch::find_threads() {
  const std::unique_ptr<DIR, int (*)(DIR*)> tasks(::opendir(concat("/proc/", process_, "/task").c_str()),
                                                  ::closedir);
  while (tasks && threads_.size() < kWatchedThreads) {
    const dirent* entry = ::readdir(tasks.get());
    if (entry == nullptr) return find_threads_soon();
    const pid_t id = std::atoi(entry->d_name);
    if (id <= 0 || id == process_ || threads_.contains(id)) continue;
    Fd pidfd = open_pidfd(id, kPidfdThread);
    if (!pidfd && errno != ESRCH) return;
    // The number may be another PID namespace's, or have been used again.
    if (!pidfd || ::syscall(SYS_tgkill, process_, id, 0) != 0) continue;
    // A pidfd is never writable, so this waits for the hang-up, which comes once the status is there.
    Thread& thread = threads_.try_emplace(id, loop_, std::move(pidfd)).first->second;
    thread.watch.when_writable([this, id] { on_thread_ended(id); });
  }
}

void DeathWatch::on_thread_ended(pid_t id) {
  const int signal = fatal_signal(threads_.at(id).pidfd);
  threads_.erase(id);
  if (signal == 0) return find_threads_soon();
  threads_.clear();
  next_search_.cancel();
  lower_priority(process_);
  std::exchange(on_death_, nullptr)(signal);
}

}  // namespace roundel::agent
