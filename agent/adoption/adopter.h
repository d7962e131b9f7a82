#pragma once

#include "control/node_options.h"

namespace roundel::agent {

/// `roundel agent --adopt`, which the first of a host's workers starts under mpirun, srun or torchrun, with
/// the socket at which they meet as its standard input. It leaves that worker's family, gathers the workers,
/// and runs the job's launcher if they are all, or else a node. It ends with that. Call it while the process
/// has one thread. Throws Failure.
[[nodiscard]] int serve_adopter(const AdopterOptions& options);

}  // namespace roundel::agent
