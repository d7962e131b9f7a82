#include "agent/process/keeper.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>

#include "agent/process/descendants.h"
#include "agent/process/error_file.h"
#include "common/failure.h"
#include "control/child.h"
#include "control/descriptors.h"
#include "control/signals.h"

namespace roundel::agent {
namespace {

std::vector<int> signals_to_keep() {
  std::vector<int> numbers = job_signals();
  numbers.push_back(SIGCHLD);
  return numbers;
}

/// `launcher` is the connection to the launcher, or -1 if there is none.
Exit await_agent(pid_t agent, int signals, int launcher) {
  std::array<pollfd, 2> waits{{{.fd = signals, .events = POLLIN}, {.fd = launcher, .events = POLLRDHUP}}};
  int options = WNOHANG;
  while (true) {
    ::poll(waits.data(), waits.size(), -1);
    if (waits[1].revents != 0) {
      // The launcher has gone, which a stopped agent would never notice. Only such an agent gets SIGCONT,
      // since that discards the SIGSTOP that an attaching debugger or LeakSanitizer waits for.
      options |= WUNTRACED;
      waits[1].fd = -1;
    }
    const int number = next_signal(signals);
    if (number != 0 && number != SIGCHLD) ::kill(agent, number);
    int status = 0;
    for (pid_t child = 0; (child = ::waitpid(-1, &status, options)) > 0;) {
      if (child != agent) continue;
      if (!WIFSTOPPED(status)) return Exit::from_wait_status(status);
      ::kill(agent, SIGCONT);
    }
  }
}

[[noreturn]] void keep(pid_t agent, int signals) {
  ::prctl(PR_SET_NAME, "roundel-keeper");
  const Exit exit = await_agent(agent, signals, STDIN_FILENO);
  // Our copies would hide the agent's end from the launcher.
  ::close(STDIN_FILENO);
  ::close(STDOUT_FILENO);
  end_descendants();
  if (exit.signal != 0) {
    ErrorFile::remove_all_of(agent);
    (void)write_all(STDERR_FILENO, concat("the agent ", exit.describe(), '\n'));
  }
  ::_exit(exit.status());
}

}  // namespace

void fork_under_init() {
  if (::getpid() != 1) return;
  const Fd signals = divert_signals(signals_to_keep());
  const pid_t child = ::fork();
  if (child < 0) throw_errno("start a process");
  // The kernel ends all others with us.
  if (child > 0) ::_exit(await_agent(child, signals.get(), -1).status());
}

Fd fork_under_keeper() {
  become_subreaper();
  const Fd signals = divert_signals(signals_to_keep());
  Pipe lifeline = make_pipe();
  const pid_t agent = ::fork();
  if (agent < 0) throw_errno("start the agent");
  if (agent > 0) keep(agent, signals.get());

  // A group of its own, so that one signal to a group cannot take both.
  ::setpgid(0, 0);
  ::prctl(PR_SET_NAME, "roundel-agent");
  become_subreaper();
  return std::move(lifeline.read);
}

}  // namespace roundel::agent
