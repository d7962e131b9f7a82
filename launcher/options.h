#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "control/key.h"
#include "control/log.h"
#include "control/protocol.h"
#include "launcher/hosts/host_list.h"
#include "launcher/membership/policy.h"

namespace roundel::launcher {

struct SshOptions {
  int port = 0;  ///< For hosts that have none of their own. 0 leaves it to the SSH configuration.
  std::string identity_file;  ///< An empty one leaves it to the SSH configuration.
  /// Folders, joined by ':', that remote hosts search first: for roundel, and ahead of PATH for the command.
  /// "~/" is the login's home. An item may also be the roundel executable itself. Empty: the same paths as
  /// here.
  std::string remote_path;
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
  /// The hosts are pods. Each has its own variables, and shows its own ranks' output.
  bool are_pods = false;
  std::string service{};  ///< If set, the hosts are whichever pods this headless Service has.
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
  PortRange ports;  ///< For the agents' listeners and MASTER_PORT.
};

struct OutputOptions {
  std::string directory;    ///< --output-filename: gets rank.<r>/stdout and rank.<r>/stderr. Empty for none.
  bool timestamps = false;  ///< The time goes before each of the workers' lines.
  std::string result_file;  ///< Gets the verdict as JSON. Empty for none.
  bool tag_stdout = true;   ///< Off for a program of which only one rank prints there.
  bool shows_workers = true;  ///< Off if each host shows its own. The files are still written.
};

/// The launcher's own log. Workers learn of these settings through `Options::exports`.
struct LogOptions {
  LogLevel level = LogLevel::kWarning;
  bool timestamps = true;
};

/// What -np says, if anything.
struct WorkerCount {
  std::optional<uint32_t> exactly;
  bool one_per_gpu = false;  ///< -np auto.
};

struct ElasticOptions {
  Policy policy;
  std::string discovery_script;  ///< If there is one, the job begins with no hosts.
  uint32_t slots_per_host = 0;   ///< 0 if none was given.
  std::optional<std::chrono::seconds> host_timeout;
};

/// What `roundel run` was asked to do, checked.
struct Options {
  /// In rank order, each with the slots that get a worker: at least one. If some depend on GPUs, that holds
  /// only once a Census has settled them.
  std::vector<Host> hosts;
  WorkerCount workers;
  bool bind = true;                  ///< Each worker runs on the NUMA node of its GPU.
  std::vector<std::string> command;  ///< Not empty, unless the hosts are only checked.
  /// The command is a program of Roundel's own, which each host has beside its `roundel`.
  bool bundled = false;
  /// NAME=value for every worker, from flags, the config file and -x NAME=value. They beat inherited
  /// variables and the launcher's defaults, and a later one beats an earlier one.
  std::vector<std::string> exports;
  /// From -x NAME: variables of the launcher that go to every host, even if they describe this machine.
  std::vector<std::string> forwarded;
  ElasticOptions elastic;
  SshOptions ssh;
  std::optional<DaemonOptions> daemons;  ///< In place of SSH.
  std::vector<std::string> slurm_nodes;  ///< Sorted. The hosts among them are reached with srun.
  std::string metrics_address;           ///< "ADDRESS:PORT", or empty for none.
  NetworkOptions network;
  OutputOptions output;
  LogOptions log;
  std::chrono::seconds start_timeout{30};
  /// From the signal that asks a worker to stop until SIGKILL. May be 0.
  std::chrono::milliseconds grace_period{5'000};
  std::optional<uint32_t> stdin_rank =
      0;  ///< Who reads the launcher's standard input, if anybody. Valid once the slots are settled.
  std::string input;     ///< From --stdin-file: every worker reads it, also one that starts later.
  bool verbose = false;  ///< Logs the launcher's steps, whatever the log's level.

  [[nodiscard]] bool runs_in_pods() const { return daemons && daemons->are_pods; }
  /// Whether the workers go on without their launcher, and another can take them over.
  [[nodiscard]] bool outlives_launcher() const { return daemons && elastic.policy.rescales(); }
};

}  // namespace roundel::launcher
