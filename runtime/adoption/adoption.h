#pragma once

#include "runtime/generation/topology.h"

namespace roundel::runtime {

/// For a process with no agent. If mpirun, srun or torchrun has started it as one of several, this waits
/// until an agent has adopted it, sets the variables that an agent gives its workers, and returns true. From
/// then on, exit(0) waits for the job's end. Throws Failure.
[[nodiscard]] bool seek_adoption();

/// Horovod's and torchrun's, which `roundel run` gives a worker from its start.
void set_rank_variables(const RankInfo& place);

}  // namespace roundel::runtime
