#pragma once

#include <optional>

#include "common/frames.h"
#include "control/child.h"
#include "control/node_options.h"
#include "proto/agent.pb.h"

namespace roundel::agent {

/// The launcher, as the master's child. It reads rosters from its standard input. Use it on the loop's
/// thread.
class LauncherProcess {
 public:
  /// `on_ending` comes before any node has the verdict. `on_exit` may destroy it. Throws Failure.
  LauncherProcess(EventLoop& loop, const NodeRendezvous& rendezvous, Callback on_ending,
                  std::function<void(Exit)> on_exit);

  void send(const wire::Roster& roster);
  void signal(int number) const { child_->signal_group(number); }

 private:
  void flush();

  Fd socket_;
  FrameWriter writer_;
  std::optional<Watch> watch_;
  std::optional<Child> child_;
};

}  // namespace roundel::agent
