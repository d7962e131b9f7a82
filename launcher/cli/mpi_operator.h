#pragma once

#include "launcher/cli/arguments.h"
#include "launcher/text/refusal.h"

// Kubeflow's mpi-operator makes a launcher's pod beside the workers' pods, and names their hostfile in the
// variable that the job's MPI would read.

namespace roundel::launcher {

/// Whether this is such a launcher's pod. Its hosts may then still be starting.
[[nodiscard]] bool is_under_mpi_operator();

/// There, supplies the hosts, their slots and a start timeout that lasts for pods, unless the flags give
/// them.
void fall_back_on_mpi_operator(Arguments& arguments, Notes& notes);

}  // namespace roundel::launcher
