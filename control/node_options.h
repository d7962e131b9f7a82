#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "control/event_loop.h"
#include "control/key.h"

// A node is a host on which a person or a scheduler has started Roundel for one job. The command line makes
// these options, and agent/node/ acts on them.

namespace roundel {

/// The master gives its launcher this variable as "launcher", and the roster on standard input.
inline constexpr const char* kNodeRoleVariable = "ROUNDEL_NODE_ROLE";

/// How the nodes of a job find each other: each registers with the master, which then starts the launcher.
struct NodeRendezvous {
  /// Where to dial the master, as "HOST:PORT". They are tried in turn.
  std::vector<std::string> master;
  /// Where this node listens if it is the master. Empty if it cannot be.
  std::string master_address{};
  /// Whether the master's address is this machine's. It may be null, block, and start threads.
  std::function<bool()> is_named{};
  bool is_elected = false;  ///< It is the master only if is_named() says so, and the port is free.
  std::vector<std::string> launcher{};  ///< The arguments with which the master starts it.
  std::string hidden_from_launcher{};   ///< A variable that would mislead it.

  uint32_t least_nodes = 1;
  uint32_t most_nodes = 1;
  std::string job{};                    ///< Tells jobs with one master's address apart.
  std::vector<std::string> settings{};  ///< Flags with their values, on which all nodes must agree.
  std::vector<std::string> names{};     ///< Of all nodes by rank, if they are known. For messages.

  std::optional<uint32_t> rank{};
  std::string own_host{};  ///< Where the launcher dials this node. If empty, where it has called from.
  uint32_t slots = 1;
  bool counts_gpus = false;  ///< It has a slot for each GPU, and `slots` only if it has none.
  bool needs_gpu = false;
  /// By slot, if another launcher has started the workers. `least_nodes` and `most_nodes` then count workers.
  std::vector<uint32_t> ranks{};
  Duration quiet_time{0};  ///< For so long at least, it does not say whom it waits for.

  Duration timeout{0};         ///< For the other nodes to come.
  Duration last_call{30'000};  ///< For more to come, once there are enough.
  std::string key_advice{};    ///< What to do if the master has another key. If empty, the node tries again.
};

/// What a node's own command line says about its workers. It beats what the launcher's says.
struct NodeProgram {
  std::vector<std::string> command;
  int entry = 0;  ///< As Setup's Entry in proto/agent.proto.
  std::vector<std::string> exports{};
  std::string input{};
  std::vector<std::string> interfaces{};
  uint16_t first_port = 0;
  uint16_t last_port = 0;
  bool bind = true;
};

struct NodeOptions {
  std::string name;  ///< The master changes it if another node has the same.
  Key key{};
  std::vector<std::string> addresses{};  ///< Unless it is the master, it listens at the first that is free.
  /// None for a pod of an elastic job, which a launcher finds through its Service.
  std::optional<NodeRendezvous> rendezvous{};
  NodeProgram program{};

  bool is_pod = false;
  /// From SIGTERM until an elastic pod leaves, drained or not.
  std::optional<Duration> drain_timeout{};
  bool is_elastic = false;           ///< The job may go on without this node.
  bool outlives_launcher = false;    ///< Its workers do, so the master replaces a launcher that is killed.
  bool awaits_new_launcher = false;  ///< It stays when it has lost both its launcher and its workers.
  Duration patience{900'000};        ///< For a launcher to come.
  bool is_verbose = false;
  bool ignores_signals = false;  ///< Stopping the workers is left to the launcher that has started them.
};

/// For agent/adoption/, which gathers the workers that mpirun, srun or torchrun has started on this host.
struct AdopterOptions {
  std::string socket_name;
  std::string host;
  Duration timeout{0};            ///< For the other workers to call init.
  Duration reminder_interval{0};  ///< Until it says whom the workers wait for, in init or at their exit.
  // Where it may listen as the master.
  std::vector<std::string> interfaces{};
  uint16_t first_port = 0;
  uint16_t last_port = 0;
};

}  // namespace roundel
