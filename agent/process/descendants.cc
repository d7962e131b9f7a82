#include "agent/process/descendants.h"

#include <dirent.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <map>
#include <memory>
#include <vector>

#include "common/failure.h"
#include "control/descriptors.h"

namespace roundel::agent {
namespace {

constexpr std::chrono::seconds kPatience{5};

struct Process {
  pid_t pid;
  pid_t group;
};

/// In a PID namespace that kept its parent's /proc, the numbers there name other processes than ours do.
bool proc_is_ours() {
  std::array<char, 32> self{};
  return ::readlink("/proc/self", self.data(), self.size() - 1) > 0 && self.data() == concat(::getpid());
}

std::multimap<pid_t, Process> processes_by_parent() {
  std::multimap<pid_t, Process> processes;
  const std::unique_ptr<DIR, int (*)(DIR*)> proc(::opendir("/proc"), ::closedir);
  if (!proc || !proc_is_ours()) return processes;
  while (const dirent* entry = ::readdir(proc.get())) {
    const pid_t pid = std::atoi(entry->d_name);
    if (pid <= 0) continue;
    // "pid (name) state parent group ...", where the name may hold anything.
    const std::string stat = read_file(concat("/proc/", pid, "/stat"));
    const size_t name_end = stat.rfind(')');
    pid_t parent = 0;
    pid_t group = 0;
    if (name_end != std::string::npos && std::sscanf(&stat[name_end], ") %*c %d %d", &parent, &group) == 2) {
      processes.emplace(parent, Process{pid, group});
    }
  }
  return processes;
}

/// Returns whether any child is left.
bool reap_children() {
  pid_t reaped = 0;
  do {
    reaped = ::waitpid(-1, nullptr, WNOHANG);
  } while (reaped > 0);
  return reaped == 0;
}

}  // namespace

void become_subreaper() {
  if (::prctl(PR_SET_CHILD_SUBREAPER, 1) != 0) throw_errno("become a subreaper");
}

void signal_descendants(int number, const std::set<pid_t>& spared) {
  std::multimap<pid_t, Process> processes = processes_by_parent();
  for (std::vector<pid_t> parents{::getpid()}; !parents.empty();) {
    const auto [first, last] = processes.equal_range(parents.back());
    parents.pop_back();
    for (auto child = first; child != last; ++child) {
      if (!spared.contains(child->second.group)) ::kill(child->second.pid, number);
      parents.push_back(child->second.pid);
    }
    processes.erase(first, last);
  }
}

bool is_stopped(pid_t pid) {
  const std::string stat = read_file(concat("/proc/", pid, "/stat"));
  const size_t name_end = stat.rfind(')');
  return name_end != std::string::npos && stat.compare(name_end, 3, ") T") == 0 && proc_is_ours();
}

void end_descendants() {
  sigset_t child_ended;
  ::sigemptyset(&child_ended);
  ::sigaddset(&child_ended, SIGCHLD);
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  // Again and again, since a process may fork between our look at /proc and our signal.
  while (reap_children() && std::chrono::steady_clock::now() < deadline) {
    signal_descendants(SIGKILL);
    const timespec pause{.tv_nsec = 50'000'000};
    ::sigtimedwait(&child_ended, nullptr, &pause);
  }
}

}  // namespace roundel::agent
