#pragma once

#include <sys/types.h>

#include <set>

// For a subreaper: every process that it started, however indirectly, stays its descendant.

namespace roundel::agent {

/// Makes orphans below this process its children.
void become_subreaper();

/// Signals every descendant, except those in the process groups `spared`.
void signal_descendants(int number, const std::set<pid_t>& spared = {});

/// Whether a signal has stopped that process. A debugger's stop does not count.
[[nodiscard]] bool is_stopped(pid_t pid);

/// Kills and reaps every descendant. Blocks, but gives up after some seconds on one that is stuck in the
/// kernel. SIGCHLD must be blocked.
void end_descendants();

}  // namespace roundel::agent
