#include "agent/agent.h"

#include <sys/epoll.h>

#include <optional>

#include "agent/launcher_link.h"
#include "agent/process/descendants.h"
#include "agent/process/keeper.h"
#include "agent/stdio_socket.h"
#include "common/failure.h"
#include "control/descriptors.h"
#include "control/protocol.h"
#include "control/signals.h"

namespace roundel::agent {
namespace {

/// Moves a standard descriptor out of the way, so that a stray print cannot corrupt the connection.
Fd claim(int fd) {
  Fd claimed = duplicate(fd);
  ::dup2(open_null().get(), fd);
  return claimed;
}

/// A descriptor that becomes readable when the socket's peer hangs up, and not when it merely sends.
Fd hang_up_alarm(int socket) {
  Fd alarm(::epoll_create1(EPOLL_CLOEXEC));
  epoll_event event{.events = EPOLLRDHUP};
  if (!alarm || ::epoll_ctl(alarm.get(), EPOLL_CTL_ADD, socket, &event) != 0)
    throw_errno("watch the launcher");
  return alarm;
}

void serve(const Fd& keeper_lifeline) {
  EventLoop loop;
  StdioSocket stdio(loop, claim(STDIN_FILENO), claim(STDOUT_FILENO));
  Fd socket = stdio.take();
  // gRPC reports the end of calls only, and a launcher may go before it has made one. The alarm needs a copy
  // of the socket that stays open when gRPC closes its own.
  const Fd watched = duplicate(socket.get());
  const Fd hang_up = hang_up_alarm(watched.get());
  std::optional<RpcServer> server;
  LauncherLink link(loop, [&] { loop.stop(); });

  const SignalWatch signals(loop, job_signals(), [&](int number) { link.interrupt(number); });
  Watch keeper(loop, keeper_lifeline.get());
  keeper.while_readable(
      [] { throw Failure(Failure::Kind::kAborted, "the agent's keeper process was killed"); });
  Watch launcher(loop, hang_up.get());
  launcher.while_readable([&] {
    launcher.pause();
    link.end("closed its connection");
  });

  server.emplace(loop, std::move(socket), [&](std::string_view method, std::unique_ptr<Stream> stream) {
    link.attach(method, std::move(stream));
  });
  loop.run();
}

}  // namespace

int serve_stdio() {
  if (::isatty(STDIN_FILENO) != 0) refuse("an agent is started by `roundel run`, not from a terminal");
  const Fd keeper_lifeline = fork_under_keeper();
  raise_descriptor_limit();
  // A segment above the file size limit must be an error for the worker that asked, not the agent's death.
  ::signal(SIGXFSZ, SIG_IGN);
  if (const int error = write_all(STDOUT_FILENO, kAgentMarker)) throw_errno("greet the launcher", error);
  try {
    serve(keeper_lifeline);
  } catch (...) {
    end_descendants();
    throw;
  }
  return 0;
}

}  // namespace roundel::agent
