#pragma once

#include <string>
#include <vector>

#include "control/child.h"
#include "launcher/options.h"

namespace roundel::launcher {

/// How to start the process whose standard input and output lead to a host's agent.
struct Route {
  enum class Kind {
    kLocal,    ///< The agent itself.
    kSsh,      ///< ssh.
    kKubexec,  ///< The script through which the MPI operator of Kubernetes enters a pod.
  };

  /// The status of a kubexec script that did not pass its standard input on.
  static constexpr int kNoInputStatus = 97;
  static constexpr int kSshFailedStatus = 255;

  std::string host;
  Kind kind = Kind::kLocal;
  std::string program;
  std::vector<std::string> options;  ///< Of ssh.
  std::string command;               ///< For the remote shell.
  /// Set after a first attempt has shown the need: ssh accepts a new host key, or kubectl passes input on.
  bool adjusted = false;

  [[nodiscard]] bool remote() const { return kind != Kind::kLocal; }

  /// Without its descriptors.
  [[nodiscard]] Spawn spawn() const;

  /// Why there is no agent, and what to do, given that the process ended before the agent greeted.
  [[nodiscard]] std::string explain(const Exit& exit) const;
};

/// A route for each host. It may look names up and start threads, as find_local_hosts() does. Throws Failure
/// if ssh is needed and missing.
[[nodiscard]] std::vector<Route> plan_routes(const std::vector<Host>& hosts, const SshOptions& ssh);

/// `word` as a shell must be given it.
[[nodiscard]] std::string shell_quote(std::string_view word);

}  // namespace roundel::launcher
