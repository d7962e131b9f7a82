#pragma once

#include "control/node_options.h"
#include "launcher/cli/run_command.h"

// What `roundel run` on every node and `roundel pod` share.

namespace roundel::launcher {

/// This node's place in its job, as torchrun's flags, Slurm or Kubernetes give it.
struct NodePlace {
  NodeOptions node;           ///< Its name, whether it is a pod, and who is to meet where.
  std::string master_host{};  ///< For messages.
  /// If the master's address is one of loopback, all nodes are on this machine, and listen only here.
  std::string loopback{};
  std::string default_key{};  ///< A file, if it is not to be the one in the user's home.
  std::string service{};      ///< The headless Service of pods.
  bool is_launcher = false;   ///< It is the launcher's own pod, and runs no worker.
  bool is_slurm_task = false;
};

/// Whether a master has started this process.
[[nodiscard]] bool is_masters_launcher();

/// Whether the flags ask for a job that goes on after a failure, in one way or another.
[[nodiscard]] bool asks_for_recovery(const Arguments& arguments);

/// Reads the rest of the command line. Returns a ServeNode, or the job itself if this process is the
/// launcher. Throws Failure.
[[nodiscard]] Request read_node_job(Arguments& arguments, Dialect dialect, NodePlace place, Notes& notes);

}  // namespace roundel::launcher
