#include "agent/node/launcher_process.h"

#include <unistd.h>

#include "control/descriptors.h"
#include "control/own_executable.h"

namespace roundel::agent {

LauncherProcess::LauncherProcess(EventLoop& loop, const NodeRendezvous& rendezvous, Callback on_ending,
                                 std::function<void(Exit)> on_exit) {
  auto [ours, theirs] = make_socket_pair();
  const Fd output = duplicate(STDOUT_FILENO);
  const Fd errors = duplicate(STDERR_FILENO);
  Spawn spawn{.program = own_executable(),
              .arguments = rendezvous.launcher,
              .environment = own_environment(),
              .input = theirs.get(),
              .output = output.get(),
              .error = errors.get()};
  set_variable(spawn.environment, kNodeRoleVariable, "launcher");
  if (!rendezvous.hidden_from_launcher.empty())
    set_variable(spawn.environment, rendezvous.hidden_from_launcher, "");
  child_.emplace(loop, spawn, std::move(on_exit));
  socket_ = std::move(ours);
  watch_.emplace(loop, socket_.get()).while_readable([this, on_ending = std::move(on_ending)] {
    std::string word;
    if (!read_some(socket_.get(), word)) watch_->pause();
    if (!word.empty()) on_ending();
  });
}

void LauncherProcess::send(const wire::Roster& roster) {
  writer_.push({roster.SerializeAsString(), Fd()});
  flush();
}

void LauncherProcess::flush() {
  if (writer_.flush(socket_.get()) == FrameWriter::Flush::kWouldBlock)
    watch_->when_writable([this] { flush(); });
}

}  // namespace roundel::agent
