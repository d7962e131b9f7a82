#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/hosts/host_list.h"

namespace roundel::launcher {

/// What a Slurm job has on one node.
struct SlurmNode {
  std::string name;
  uint32_t tasks = 1;
  bool tasks_were_asked_for = true;  ///< Otherwise Slurm counts one for each CPU, or they are unknown.
  std::string job_id{};              ///< Each component of a heterogeneous job has its own.
  std::optional<uint32_t> component{};
  uint32_t gpus = 0;                     ///< 0 also if they are not known.
  std::vector<std::string> gpu_flags{};  ///< With these, srun gives a step those GPUs.
};

/// Reads a list of nodes such as "a,n[08-10,12]", and their tasks, such as "2(x3),3,1". Each node gets a slot
/// for each task. Without `tasks`, it gets one. Throws Failure.
[[nodiscard]] std::vector<Host> parse_allocation(std::string_view nodes, std::string_view tasks);

/// The reverse, in the hosts' order.
[[nodiscard]] std::string format_node_list(const std::vector<Host>& hosts);
[[nodiscard]] std::string format_task_counts(const std::vector<Host>& hosts);

/// The nodes of the Slurm job that this process runs in, if any, without their GPUs. It asks only the
/// variables. Throws Failure.
[[nodiscard]] std::vector<SlurmNode> read_allocation();

/// Whether the allocation is this machine alone, so that there is no need for srun.
[[nodiscard]] bool is_only_this_node(const std::vector<SlurmNode>& allocation);

/// Hands out `count` things one at a time to each taker in turn, up to its limit.
[[nodiscard]] std::vector<uint32_t> deal(uint32_t count, const std::vector<uint32_t>& limits);

/// Drops the nodes that have no GPU if others have, since workers must be alike. Returns the count of GPUs.
uint32_t keep_nodes_with_gpus(std::vector<SlurmNode>& allocation, Notes& notes);

/// The slots for a job in that allocation. One task a node, or no word of tasks, is how people ask for whole
/// nodes, so then each gets a slot per GPU. Slurm places tasks by CPUs, so they are moved to where the GPUs
/// are. More `workers` than there are tasks or GPUs are spread evenly.
[[nodiscard]] std::vector<Host> staff_allocation(const std::vector<SlurmNode>& allocation,
                                                 std::optional<uint32_t> workers, bool one_per_gpu,
                                                 Notes& notes);

}  // namespace roundel::launcher
