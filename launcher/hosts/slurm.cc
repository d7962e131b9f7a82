#include "launcher/hosts/slurm.h"

#include <algorithm>
#include <array>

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

/// `suffix` follows the names of the component's variables.
void add_component(const std::string& suffix, std::optional<uint32_t> component,
                   std::vector<SlurmNode>& allocation) {
  const auto own = [&](const char* name) { return variable(concat(name, suffix).c_str()); };
  const std::string nodes = own("SLURM_JOB_NODELIST");
  if (nodes.empty()) return;
  // In a step, the counts are those of the step's nodes.
  const std::string step = variable("SLURM_STEP_NODELIST");
  const bool has_counts = component || step.empty() || step == nodes;
  const bool were_asked_for = std::ranges::any_of(
      std::array{"SLURM_NTASKS", "SLURM_NTASKS_PER_NODE", "SLURM_NTASKS_PER_GPU", "SLURM_NTASKS_PER_SOCKET"},
      [&](const char* name) { return !own(name).empty(); });
  const std::string job_id = own("SLURM_JOB_ID");
  for (Host& host : parse_allocation(nodes, has_counts ? own("SLURM_TASKS_PER_NODE") : ""))
    allocation.push_back({std::move(host.name), host.slots, has_counts && were_asked_for, job_id, component});
}

/// "n08" is "n" and "08". The number is empty if there is none that brackets could hold.
std::pair<std::string_view, std::string_view> split_off_number(std::string_view name) {
  constexpr size_t kMaxDigits = 9;
  const size_t digits = name.size() - (name.find_last_not_of("0123456789") + 1);
  const size_t stem = name.size() - (digits <= kMaxDigits ? digits : 0);
  return {name.substr(0, stem), name.substr(stem)};
}

/// With as many digits, so that a range needs no rule for leading zeros.
bool is_successor(std::string_view number, std::string_view next) {
  return number.size() == next.size() && std::stoul(std::string(number)) + 1 == std::stoul(std::string(next));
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

std::string format_node_list(const std::vector<Host>& hosts) {
  std::string list;
  for (size_t first = 0, end = 0; first < hosts.size(); first = end) {
    const auto [stem, number] = split_off_number(hosts[first].name);
    std::string ranges(number);
    std::string_view last = number;
    bool in_range = false;
    for (end = first + 1; end < hosts.size() && !number.empty(); ++end) {
      const auto [next_stem, next] = split_off_number(hosts[end].name);
      if (next_stem != stem || next.empty()) break;
      const bool follows = is_successor(last, next);
      if (follows && in_range) ranges.erase(ranges.rfind('-'));
      ranges += concat(follows ? '-' : ',', next);
      last = next;
      in_range = follows;
    }
    list += concat(first == 0 ? "" : ",", stem, end - first > 1 ? concat('[', ranges, ']') : ranges);
  }
  return list;
}

std::string format_task_counts(const std::vector<Host>& hosts) {
  std::string list;
  for (size_t first = 0, end = 0; first < hosts.size(); first = end) {
    while (end < hosts.size() && hosts[end].slots == hosts[first].slots) ++end;
    list += concat(first == 0 ? "" : ",", hosts[first].slots);
    if (end - first > 1) list += concat("(x", end - first, ')');
  }
  return list;
}

std::vector<SlurmNode> read_allocation() {
  std::vector<SlurmNode> allocation;
  if (const std::string size = variable("SLURM_HET_SIZE"); !size.empty()) {
    const uint32_t components = parse_whole("SLURM_HET_SIZE", size, 0, kMaxHosts);
    for (uint32_t component = 0; component < components; ++component)
      add_component(concat("_HET_GROUP_", component), component, allocation);
    // A job that a heterogeneous one has submitted inherits those variables.
    const auto is_ours = [id = variable("SLURM_JOB_ID")](const SlurmNode& node) { return node.job_id == id; };
    if (std::ranges::any_of(allocation, is_ours)) return allocation;
    allocation.clear();
  }
  add_component("", std::nullopt, allocation);
  return allocation;
}

bool is_only_this_node(const std::vector<SlurmNode>& allocation) {
  return allocation.size() == 1 &&
         (allocation[0].name == variable("SLURMD_NODENAME") || is_local(allocation[0].name));
}

std::vector<uint32_t> deal(uint32_t count, const std::vector<uint32_t>& limits) {
  std::vector<uint32_t> shares(limits.size());
  for (uint32_t before = 0; count != before;) {
    before = count;
    for (size_t taker = 0; taker < limits.size() && count != 0; ++taker) {
      if (shares[taker] == limits[taker]) continue;
      ++shares[taker];
      --count;
    }
  }
  return shares;
}

uint32_t keep_nodes_with_gpus(std::vector<SlurmNode>& allocation, Notes& notes) {
  uint32_t gpus = 0;
  std::vector<Host> without;
  for (const SlurmNode& node : allocation) {
    gpus += node.gpus;
    if (node.gpus == 0) without.push_back({node.name});
  }
  if (gpus == 0 || without.empty()) return gpus;
  notes.push_back(concat("no worker runs on ", one_line(format_node_list(without)),
                         ", where the Slurm job has no GPU; to use every node, list them with -H"));
  std::erase_if(allocation, [](const SlurmNode& node) { return node.gpus == 0; });
  return gpus;
}

std::vector<Host> staff_allocation(const std::vector<SlurmNode>& allocation, std::optional<uint32_t> workers,
                                   bool one_per_gpu, Notes& notes) {
  std::vector<Host> hosts;
  std::vector<uint32_t> gpus;
  uint32_t all_gpus = 0;
  bool are_whole_nodes = true;
  bool tasks_have_gpus = true;
  for (const SlurmNode& node : allocation) {
    Host& host = hosts.emplace_back(Host{node.name, node.tasks});
    if (!node.tasks_were_asked_for && node.gpus != 0)
      host.slots = workers ? std::min(node.tasks, node.gpus) : node.gpus;
    gpus.push_back(node.gpus);
    all_gpus += node.gpus;
    are_whole_nodes = are_whole_nodes && (node.tasks == 1 || !node.tasks_were_asked_for);
    tasks_have_gpus = tasks_have_gpus && host.slots <= node.gpus;
  }
  const uint32_t tasks = count_slots(hosts);
  if (one_per_gpu ? workers <= tasks : !workers && are_whole_nodes) {
    for (size_t host = 0; host < hosts.size(); ++host) {
      if (gpus[host] != 0) hosts[host].slots = gpus[host];
      hosts[host].gpu_slots = gpus[host] != 0 ? gpus[host] : kMaxSlots;
    }
    return hosts;
  }
  if (all_gpus == 0 || workers > all_gpus)
    return workers > tasks ? spread(std::move(hosts), *workers) : hosts;
  if (tasks_have_gpus && workers <= tasks) return hosts;
  if (!workers && tasks > all_gpus) {
    notes.push_back(concat("the Slurm job has more tasks (", tasks, ") than GPUs (", all_gpus,
                           "), so each GPU gets one worker; -np ", tasks, " starts one for each task"));
  }
  const std::vector<uint32_t> slots = deal(std::max(workers.value_or(0), tasks), gpus);
  for (size_t host = 0; host < hosts.size(); ++host) hosts[host].slots = slots[host];
  return hosts;
}

}  // namespace roundel::launcher
