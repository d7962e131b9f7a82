#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "launcher/hosts/host_list.h"

namespace roundel::launcher {

/// Reads a list of nodes such as "a,n[08-10,12]", and their tasks, such as "2(x3),3,1". Each node gets a slot
/// for each task. Without `tasks`, it gets one. Throws Failure.
[[nodiscard]] std::vector<Host> parse_allocation(std::string_view nodes, std::string_view tasks);

/// The nodes of the Slurm job that this process runs in, if any. It asks only the variables. Throws Failure.
[[nodiscard]] std::vector<Host> read_allocation();

/// Whether the allocation is this machine alone, so that there is no need for srun.
[[nodiscard]] bool is_only_this_node(const std::vector<Host>& allocation);

/// The slots for a job in that allocation. One task a node is how people ask for whole nodes, so then each
/// gets a slot per GPU. More `workers` than tasks are spread evenly.
[[nodiscard]] std::vector<Host> staff_allocation(std::vector<Host> allocation,
                                                 std::optional<uint32_t> workers, bool one_per_gpu);

}  // namespace roundel::launcher
