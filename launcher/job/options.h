#pragma once

#include <memory>

#include "launcher/agents/options.h"
#include "launcher/hosts/gpu_slot_count.h"
#include "launcher/membership/policy.h"
#include "launcher/output/job_output.h"

namespace roundel::launcher {

class Roster;

struct ElasticOptions {
  Policy policy;
  std::string discovery_script;    ///< If there is one, the job begins with no hosts.
  std::shared_ptr<Roster> roster;  ///< The same, for a launcher that a master has started.
  uint32_t slots_per_host = 0;     ///< 0 if none was given.
  std::optional<std::chrono::seconds> host_timeout;
};

/// What `roundel run` was asked to do, checked. Each part of the launcher gets only its own member.
struct Options {
  /// In rank order, each with the slots that get a worker: at least one. If some depend on GPUs, that holds
  /// only after GpuSlotCount::settle().
  std::vector<Host> hosts;
  WorkerCount workers;
  ProgramOptions program;
  ConnectOptions connect;
  ElasticOptions elastic;
  OutputOptions output;
  LogOptions log;
  std::string result_file;                 ///< Gets the verdict as JSON. Empty for none.
  std::string metrics_address;             ///< "ADDRESS:PORT", or empty for none.
  std::optional<uint32_t> stdin_rank = 0;  ///< Reads the launcher's standard input.
  bool expects_init = false;               ///< Started as horovodrun, and so for a program that uses Horovod.

  [[nodiscard]] GpuSlotCount slot_count() const { return {hosts, workers, stdin_rank}; }
  /// Whether the workers go on without their launcher, and another can take them over.
  [[nodiscard]] bool outlives_launcher() const { return connect.daemons && elastic.policy.rescales(); }
};

}  // namespace roundel::launcher
