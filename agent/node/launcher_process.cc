#include "agent/node/launcher_process.h"

#include <unistd.h>

#include "control/descriptors.h"
#include "control/node_options.h"
#include "control/own_executable.h"

namespace roundel::agent {

LauncherProcess::LauncherProcess(EventLoop& loop, const std::vector<std::string>& arguments,
                                 std::function<void(Exit)> on_exit) {
  auto [ours, theirs] = make_socket_pair();
  const Fd output = duplicate(STDOUT_FILENO);
  const Fd errors = duplicate(STDERR_FILENO);
  Spawn spawn{.program = own_executable(),
              .arguments = arguments,
              .environment = own_environment(),
              .input = theirs.get(),
              .output = output.get(),
              .error = errors.get()};
  set_variable(spawn.environment, kNodeRoleVariable, "launcher");
  child_.emplace(loop, spawn, std::move(on_exit));
  socket_ = std::move(ours);
  watch_.emplace(loop, socket_.get());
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
