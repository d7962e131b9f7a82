#pragma once

#include <map>
#include <string>
#include <vector>

#include "control/child.h"
#include "proto/agent.pb.h"

namespace roundel::agent {

using Variables = std::map<std::string, std::string>;

/// The variables that all of the job's workers get on this host.
[[nodiscard]] Variables job_variables(const wire::Setup& setup);

/// A process with those variables, in the job's directory if this host has it. The caller adds the rest.
[[nodiscard]] Spawn spawn_like_worker(const wire::Setup& setup);

/// Throws a Failure that names the host if the job's directory is missing.
void check_directory(const wire::Setup& setup);

/// The file that the job's command names on this host, or its Python. Throws the same if there is none.
[[nodiscard]] std::string find_command(const wire::Setup& setup);

/// A job's command, checked against this host.
class WorkerCommand {
 public:
  /// Throws a Failure that names the host if the directory or the program is missing.
  explicit WorkerCommand(const wire::Setup& setup);

  /// Sets a NAME=value, unless the job has a variable of that name, or this host's nccl.conf has chosen the
  /// interface.
  void set_default(const std::string& variable);

  /// One worker's process, with `environment` laid over the job's, and `defaults` under it. The caller adds
  /// the descriptors.
  [[nodiscard]] Spawn spawn(const std::vector<std::string>& environment, Variables defaults) const;

 private:
  Variables variables_;
  Spawn process_;  ///< Its program, arguments and directory.
};

}  // namespace roundel::agent
