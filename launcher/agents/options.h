#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "control/key.h"
#include "control/protocol.h"

namespace roundel::launcher {

struct SshOptions {
  int port = 0;  ///< For hosts that have none of their own. 0 leaves it to the SSH configuration.
  std::string identity_file;  ///< An empty one leaves it to the SSH configuration.
  /// Folders, joined by ':', that remote hosts search first: for roundel, and ahead of PATH for the command.
  /// "~/" is the login's home. An item may also be the roundel executable itself. Empty: the same paths as
  /// here.
  std::string remote_path;
  /// The hosts are pods that start beside the launcher, so a missing name or sshd may yet come.
  bool awaits_hosts = false;
};

/// For hosts that have a standing agent.
struct DaemonOptions {
  Key key;
  int port = kAgentPort;  ///< For hosts that have none of their own.
  std::string domain{};   ///< Follows each host's name, with its dot.
  std::string job_name{};
  uint32_t purpose = 0;   ///< A fingerprint of the command and the directory.
  bool is_named = false;  ///< By the user, who thereby asks to replace a launcher that has this job.
  std::chrono::seconds launcher_timeout{900};
  /// The hosts are nodes: each has its own command and variables, and shows its own ranks' output.
  bool are_nodes = false;
  // Kinds of nodes.
  bool are_pods = false;
  bool are_on_loopback = false;
  bool are_slurm_tasks = false;
  std::string service{};  ///< If set, the hosts are whichever pods this headless Service has.
};

inline constexpr const char* kSrunArgsVariable = "ROUNDEL_SRUN_ARGS";

/// For a job in an allocation of Slurm.
struct SlurmOptions {
  /// The nodes that are reached with srun, and the flags that only that node's step needs.
  std::map<std::string, std::vector<std::string>> steps{};
  std::vector<std::string> user_flags{};  ///< For every step.
  /// Workers get Slurm's variables as if they were the tasks of one step.
  bool stands_in_for_srun = false;
  std::string local_node{};  ///< If the allocation is this machine alone: Slurm's name for it.
  /// NAME=value, where the launcher's own do not describe the job.
  std::vector<std::string> job_variables{};

  /// Then the nodes have other programs and variables than the launcher. Only Slurm's plugins know which
  /// flags do that.
  [[nodiscard]] bool may_enter_container() const { return !user_flags.empty(); }
};

/// How the launcher reaches its hosts.
struct ConnectOptions {
  SshOptions ssh;
  std::optional<DaemonOptions> daemons;  ///< In place of SSH.
  SlurmOptions slurm;
  std::chrono::seconds start_timeout{30};

  [[nodiscard]] bool runs_on_nodes() const { return daemons && daemons->are_nodes; }
  /// Whether the launcher is a pod of its own, which Kubernetes replaces.
  [[nodiscard]] bool has_own_pod() const { return daemons && !daemons->service.empty(); }
};

/// From `first` to `last`, both included. The default means any free port.
struct PortRange {
  uint16_t first = 0;
  uint16_t last = 0;
};

struct NetworkOptions {
  /// Interface names and CIDRs, such as "bond0" or "10.1.0.0/16". A host uses the addresses that match any of
  /// them, and an item with a '/' is a CIDR. Empty: whichever addresses its peers reach.
  std::vector<std::string> interfaces;
  PortRange ports;           ///< For the agents' listeners and MASTER_PORT.
  uint16_t master_port = 0;  ///< If the user has chosen it.
};

/// What the first word of a command is. As Setup's Entry in proto/agent.proto.
enum class EntryPoint { kDetect, kProgram, kScript, kModule };

/// What every worker runs, and with which variables, input and network.
struct ProgramOptions {
  std::vector<std::string> command;  ///< Not empty, unless the hosts are only checked.
  EntryPoint entry = EntryPoint::kDetect;
  /// The command is a program of Roundel's own, which each host has beside its `roundel`.
  bool bundled = false;
  /// mpirun, srun or torchrun has started the workers, and is the one to signal them.
  bool adopts = false;
  /// NAME=value for every worker, from flags, the config file and -x NAME=value. They beat inherited
  /// variables and the launcher's defaults, and a later one beats an earlier one.
  std::vector<std::string> exports;
  /// From -x NAME: variables of the launcher that go to every host, even if they describe this machine.
  std::vector<std::string> forwarded;
  std::string input;  ///< From --stdin-file: every worker reads it, also one that starts later.
  bool bind = true;   ///< Each worker runs on the NUMA node of its GPU.
  NetworkOptions network;
  /// From the signal that asks a worker to stop until SIGKILL. May be 0.
  std::chrono::milliseconds grace_period{5'000};
};

}  // namespace roundel::launcher
