#pragma once

#include "launcher/agents/options.h"
#include "launcher/hosts/gpu_slot_count.h"

namespace roundel::launcher {

/// The job whose needs are checked. It is not started.
struct DoctorOptions {
  std::vector<Host> hosts;
  WorkerCount workers;
  ProgramOptions program;
  ConnectOptions connect;
};

/// Checks the hosts of a job and the links between them, prints the report, and returns the exit status.
/// Throws Failure if this machine keeps it from looking.
[[nodiscard]] int run_doctor(const DoctorOptions& job);

}  // namespace roundel::launcher
