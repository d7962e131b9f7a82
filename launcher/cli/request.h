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

/// A standing agent.
struct ServeDaemon {
  std::string address;
  Key key;
  uint32_t slots = 0;
};

struct CheckDaemon {
  std::string address;
  Key key;
};

struct MakeKey {
  std::string path;
};

/// Whoever has it as "launcher" is the launcher of a job of pods.
inline constexpr const char* kPodRoleVariable = "ROUNDEL_POD_ROLE";

/// A pod in which workers run.
struct ServePod {
  Options job;
  std::string name;
  std::string address;
  std::vector<std::string> launcher;  ///< The arguments of the job's launcher, if it is to run here too.
};

/// Asks a running job for its status, or to drain a host.
struct Visit {
  std::optional<uint32_t> job;  ///< Its launcher's process id.
  bool watches = false;
  bool as_json = false;
  std::string drain{};
};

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
using Request = std::variant<Reply, Options, DryRun, CheckBuild, Examine, ServeAgent, ServeDaemon,
                             CheckDaemon, MakeKey, ServePod, Visit, ListGpus>;

}  // namespace roundel::launcher
