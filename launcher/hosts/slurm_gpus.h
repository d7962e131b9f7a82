#pragma once

#include <chrono>
#include <string_view>
#include <vector>

#include "launcher/hosts/slurm.h"

// No variable says how many GPUs a job has on each node, and a step that does not name its node's count
// inherits the job's count for one task, or its total.

namespace roundel::launcher {

/// Fills in the nodes' GPUs from the output of `scontrol --details show job`. An exclusive job holds all
/// GPUs of its nodes; only those that it asked for count, unless it asked for none. Throws Failure.
void enter_gpus(std::string_view report, std::vector<SlurmNode>& allocation);

/// The same by running scontrol. Returns false, with a note unless there is no scontrol, if that fails.
bool ask_for_gpus(std::vector<SlurmNode>& allocation, std::chrono::seconds timeout, Notes& notes);

/// The variable that shows a request for GPUs which a step cannot inherit, or "".
[[nodiscard]] std::string find_uninheritable_request();

}  // namespace roundel::launcher
