#include "launcher/hosts/slurm.h"

#include <algorithm>

#include "launcher/hosts/host_entry.h"
#include "launcher/hosts/host_pattern.h"
#include "launcher/hosts/placement.h"
#include "launcher/text/values.h"

namespace roundel::launcher {
namespace {

std::vector<uint32_t> expand_counts(std::string_view tasks) {
  std::vector<uint32_t> counts;
  for (const std::string_view item : fields_of(tasks, ',')) {
    const size_t open = item.ends_with(')') ? item.find("(x") : std::string_view::npos;
    const uint32_t count = parse_whole("a count in SLURM_TASKS_PER_NODE", item.substr(0, open), 0, kMaxSlots);
    const uint32_t times = open == std::string_view::npos
                               ? 1
                               : parse_whole("a repetition in SLURM_TASKS_PER_NODE",
                                             item.substr(open + 2, item.size() - open - 3), 1, kMaxHosts);
    counts.insert(counts.end(), times, count);
    if (counts.size() > kMaxHosts) break;
  }
  return counts;
}

}  // namespace

std::vector<Host> parse_allocation(std::string_view nodes, std::string_view tasks) {
  std::vector<Host> hosts;
  try {
    for (const std::string_view pattern : split_outside_brackets(nodes, ',')) {
      for (std::string& name : expand_host_pattern(pattern)) hosts.push_back({std::move(name), 1});
      if (hosts.size() > kMaxHosts) refuse("there are more than the limit of ", kMaxHosts, " hosts");
    }
  } catch (const Failure& failure) {
    refuse("SLURM_JOB_NODELIST: ", failure.what());
  }
  if (tasks.empty()) return hosts;
  const std::vector<uint32_t> counts = expand_counts(tasks);
  if (counts.size() != hosts.size()) {
    refuse("SLURM_TASKS_PER_NODE is ", in_quotes(tasks), ", which does not fit the ", hosts.size(),
           " nodes of SLURM_JOB_NODELIST; start from the batch script itself, not under srun, or use -H");
  }
  for (size_t host = 0; host < hosts.size(); ++host) hosts[host].slots = counts[host];
  std::erase_if(hosts, [](const Host& host) { return host.slots == 0; });
  return hosts;
}

std::vector<Host> read_allocation() {
  const std::string nodes = variable("SLURM_JOB_NODELIST");
  if (nodes.empty()) return {};
  // In a step, the counts are those of the step's nodes.
  const std::string step = variable("SLURM_STEP_NODELIST");
  return parse_allocation(nodes, step.empty() || step == nodes ? variable("SLURM_TASKS_PER_NODE") : "");
}

bool is_only_this_node(const std::vector<Host>& allocation) {
  return allocation.size() == 1 &&
         (allocation[0].name == variable("SLURMD_NODENAME") || is_local(allocation[0].name));
}

std::vector<Host> staff_allocation(std::vector<Host> allocation, std::optional<uint32_t> workers,
                                   bool one_per_gpu) {
  const uint32_t tasks = count_slots(allocation);
  if (workers > tasks) return spread(std::move(allocation), *workers);
  if (one_per_gpu || (!workers && tasks == allocation.size())) {
    for (Host& host : allocation) host.gpu_slots = kMaxSlots;
  }
  return allocation;
}

}  // namespace roundel::launcher
