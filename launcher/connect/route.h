#pragma once

#include <string>

#include "control/child.h"
#include "launcher/options.h"

namespace roundel::launcher {

/// The process whose standard input and output lead to a host's agent: the agent itself, or ssh.
struct Route {
  std::string host;
  bool remote = false;
  Spawn spawn;  ///< Without its descriptors.

  /// Why there is no agent, and what to do, given that the process ended before the agent greeted.
  [[nodiscard]] std::string explain(const Exit& exit) const;
};

/// A remote host must have this executable at the same path. Throws Failure if ssh is needed and missing.
[[nodiscard]] Route route_to(const std::string& host, const SshOptions& ssh);

/// `word` as a shell must be given it.
[[nodiscard]] std::string shell_quote(std::string_view word);

}  // namespace roundel::launcher
