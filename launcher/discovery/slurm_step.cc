#include "launcher/discovery/slurm_step.h"

#include <netdb.h>

#include <algorithm>
#include <set>

#include "launcher/hosts/slurm.h"
#include "launcher/text/values.h"

namespace roundel::launcher {

std::optional<SlurmStep> SlurmStep::own() {
  const std::string tasks = variable("SLURM_STEP_NUM_TASKS");
  if (tasks.empty() || tasks == "1" || !variable("ROUNDEL_AGENT").empty()) return std::nullopt;
  SlurmStep step{.id = concat(variable("SLURM_JOB_ID"), '.', variable("SLURM_STEP_ID")),
                 .tasks = parse_whole("SLURM_STEP_NUM_TASKS", tasks, 1, kMaxWorkers),
                 .own_node = variable("SLURMD_NODENAME")};
  step.task = parse_whole("SLURM_PROCID", variable("SLURM_PROCID"), 0, kMaxWorkers);
  for (const Host& node : parse_allocation(variable("SLURM_STEP_NODELIST"), ""))
    step.nodes.push_back(node.name);
  return step;
}

void SlurmStep::note_unused_components(Notes& notes) const {
  if (variable("SLURM_HET_SIZE").empty()) return;
  std::set<uint32_t> all;
  std::set<uint32_t> used;
  for (const SlurmNode& node : read_allocation()) {
    all.insert(node.component.value_or(0));
    if (std::ranges::count(nodes, node.name) != 0) used.insert(node.component.value_or(0));
  }
  if (used.size() == all.size()) return;
  notes.push_back(concat("this step has ", used.size(), " of the heterogeneous job's ", all.size(),
                         " components; to train on all, give srun --het-group=0-", all.size() - 1));
}

uint16_t SlurmStep::port() const {
  constexpr uint64_t kFirstPort = 20'000;
  constexpr uint64_t kPorts = 8'999;
  constexpr uint64_t kStride = 97;
  const uint64_t job = std::strtoull(id.c_str(), nullptr, 10);
  const uint64_t step = std::strtoull(id.c_str() + id.find('.') + 1, nullptr, 10);
  return kFirstPort + (job * kStride + step) % kPorts;
}

std::string SlurmStep::first_host() const {
  addrinfo* found = nullptr;
  const std::string srun_host = variable("SLURM_LAUNCH_NODE_IPADDR");
  if (::getaddrinfo(nodes.front().c_str(), nullptr, nullptr, &found) != 0)
    return srun_host.empty() ? nodes.front() : srun_host;
  ::freeaddrinfo(found);
  return nodes.front();
}

}  // namespace roundel::launcher
