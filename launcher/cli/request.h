#pragma once

#include <string>
#include <variant>
#include <vector>

#include "launcher/options.h"

namespace roundel::launcher {

inline constexpr int kUsageStatus = 2;

/// Help, the version or a usage error: print it and exit.
struct Reply {
  int status = 0;
  std::string text;
};

struct ServeAgent {};

/// The part of an agent that asks the GPU driver, in a process of its own.
struct ListGpus {
  bool with_nccl = false;
};

struct CheckBuild {};

/// Shows who would run where.
struct DryRun {
  Options job;
  std::vector<std::string> settings;  ///< NAME=value, from Horovod's flags and the config file.
};

/// Checks the hosts of a job that is not started.
struct Examine {
  Options job;
};

/// What the command line asks for. Options are a job to run.
using Request = std::variant<Reply, Options, DryRun, CheckBuild, Examine, ServeAgent, ListGpus>;

}  // namespace roundel::launcher
