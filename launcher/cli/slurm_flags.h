#pragma once

#include <vector>

#include "launcher/agents/options.h"
#include "launcher/cli/arguments.h"
#include "launcher/hosts/slurm.h"

namespace roundel::launcher {

inline constexpr Flag kSrunArgsFlag =
    newer({"--srun-args", "FLAGS", "More flags for the agents' steps in Slurm (default: ROUNDEL_SRUN_ARGS)"});

/// How to start an agent on each node of the allocation, which may be empty. Asks Slurm for the nodes' GPUs,
/// and enters them. Throws Failure.
[[nodiscard]] SlurmOptions plan_steps(const Arguments& arguments, std::vector<SlurmNode>& allocation,
                                      std::chrono::seconds timeout, Notes& notes);

/// Throws Failure if there are flags for srun, and one of the hosts would be reached without them.
void check_srun_args_apply(const Arguments& arguments, const std::vector<Host>& hosts,
                           const ConnectOptions& connect);

}  // namespace roundel::launcher
