#pragma once

#include <string>
#include <vector>

#include "control/child.h"
#include "launcher/agents/options.h"
#include "launcher/hosts/host_list.h"

namespace roundel::launcher {

/// How to reach a host's agent: by a process whose standard input and output lead there, or by dialling.
struct Route {
  enum class Kind {
    kLocal,    ///< The agent itself.
    kSsh,      ///< ssh.
    kKubexec,  ///< The script through which the MPI operator of Kubernetes enters a pod.
    kSrun,     ///< A step of the Slurm job.
    kDaemon,   ///< A standing agent.
  };

  /// The status of a kubexec script that did not pass its standard input on.
  static constexpr int kNoInputStatus = 97;
  static constexpr int kSshFailedStatus = 255;

  std::string host;
  Kind kind = Kind::kLocal;
  std::string program;
  std::vector<std::string> options;  ///< Of ssh or srun.
  std::string command;               ///< For the remote shell.
  std::string address{};             ///< Of a standing agent, which has the next.
  const DaemonOptions* daemons = nullptr;
  /// Set after a first attempt has shown the need: ssh accepts a new host key, or kubectl passes input on.
  bool adjusted = false;
  bool may_enter_container = false;  ///< As in SlurmOptions.

  [[nodiscard]] bool remote() const { return kind != Kind::kLocal; }

  /// Whether the agent may be on another machine.
  [[nodiscard]] bool may_be_elsewhere() const;

  /// Without its descriptors.
  [[nodiscard]] Spawn spawn() const;

  /// Why there is no agent, and what to do, given that the process ended before the agent greeted.
  [[nodiscard]] std::string explain(const Exit& exit) const;
};

/// A route for each host. It may look names up and start threads, as find_local_hosts() does. Throws Failure
/// if ssh or srun is needed and missing. The options must outlive the routes.
[[nodiscard]] std::vector<Route> plan_routes(const std::vector<Host>& hosts, const ConnectOptions& options);

/// The flags of the step on that node, apart from those that every step of every job has.
[[nodiscard]] std::vector<std::string> step_options(const std::string& node, const SlurmOptions& slurm);

/// Whether the name is that of the loopback interface.
[[nodiscard]] bool names_loopback(const std::string& host);

/// "HOST:PORT", with an IPv6 address in brackets.
[[nodiscard]] std::string join_address(const std::string& host, int port);

/// `word` as a shell must be given it.
[[nodiscard]] std::string shell_quote(std::string_view word);

}  // namespace roundel::launcher
