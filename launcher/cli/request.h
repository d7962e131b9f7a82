#pragma once

#include <string>
#include <variant>
#include <vector>

#include "control/node_options.h"
#include "launcher/checkpoints/tool.h"
#include "launcher/doctor/doctor.h"
#include "launcher/job/options.h"
#include "launcher/pod_gc/pod_gc.h"
#include "launcher/status/client.h"

namespace roundel::launcher {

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

/// One of a job's nodes, or a pod in which workers run.
struct ServeNode {
  NodeOptions node;
  OutputOptions output;
};

/// The part of an agent that asks the GPU driver, in a process of its own.
struct ListGpus {
  bool with_nccl = false;
};

struct CheckBuild {};

/// Shows who would run where.
struct DryRun {
  Options job;
  std::vector<std::string> settings;  ///< NAME=value, from flags and the config file.
};

/// What the command line asks for. Options are a job to run.
using Request =
    std::variant<Reply, Options, DryRun, CheckBuild, DoctorOptions, ServeAgent, ServeDaemon, CheckDaemon,
                 MakeKey, ServeNode, StatusQuery, CheckpointTask, PodGc, ListGpus, AdopterOptions>;

}  // namespace roundel::launcher
