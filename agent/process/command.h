#pragma once

#include <map>
#include <string>
#include <vector>

#include "control/child.h"

namespace roundel::agent {

/// A job's command, checked against this host.
class Command {
 public:
  /// `environment` is laid over the agent's own, and its PATH is the one searched. Throws a Failure that
  /// names `host` if the directory or the program is missing.
  Command(const std::string& host, std::string directory, std::vector<std::string> arguments,
          const std::vector<std::string>& environment);

  /// One worker's process, with `environment` laid over the job's. The caller adds the descriptors.
  [[nodiscard]] Spawn spawn(const std::vector<std::string>& environment) const;

 private:
  std::string directory_;
  std::vector<std::string> arguments_;
  std::map<std::string, std::string> variables_;
  std::string program_;
};

}  // namespace roundel::agent
