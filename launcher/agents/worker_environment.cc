#include "launcher/agents/worker_environment.h"

#include <algorithm>
#include <initializer_list>

#include "common/concat.h"
#include "launcher/hosts/slurm.h"

namespace roundel::launcher {
namespace {

using Names = std::initializer_list<std::string_view>;

std::string_view name_of(std::string_view variable) { return variable.substr(0, variable.find('=')); }

/// A prefix that ends with '=' is a whole name.
bool starts_with_any(std::string_view variable, Names prefixes) {
  return std::any_of(prefixes.begin(), prefixes.end(),
                     [&](std::string_view prefix) { return variable.starts_with(prefix); });
}

bool is_host_bound(std::string_view variable) {
  return name_of(variable).find("_VISIBLE_DEVICES") != std::string_view::npos ||
         starts_with_any(variable,
                         {"BASH_FUNC_", "DBUS_SESSION_BUS_ADDRESS=", "DISPLAY=", "HOST=", "HOSTNAME=",
                          "KRB5CCNAME=", "OLDPWD=", "SSH_", "STY=", "TMUX=", "TMUX_PANE=", "XAUTHORITY=",
                          "XDG_RUNTIME_DIR=", "XDG_SESSION_", "_HOROVOD_SECRET_KEY"});
}

/// srun sets these for each node, or they tell of tasks that the workers are not.
bool is_step_bound(std::string_view variable) {
  return starts_with_any(variable, {"SLURMD_", "SLURM_CPUS_ON_NODE=", "SLURM_CPU_BIND",
                                    "SLURM_GPUS_ON_NODE=", "SLURM_GTIDS=", "SLURM_JOB_GPUS=", "SLURM_PTY_",
                                    "SLURM_SRUN_", "SLURM_STEP", "SLURM_TASK_PID=", "SLURM_TOPOLOGY_",
                                    "GPU_DEVICE_ORDINAL=", "SLURM_NTASKS_PER_"});
}

bool is_account_bound(std::string_view variable) {
  return starts_with_any(variable, {"HOME=", "LOGNAME=", "MAIL=", "USER="});
}

bool is_named_by_user(const ProgramOptions& options, std::string_view variable) {
  const auto same_name = [name = name_of(variable)](std::string_view other) {
    return name_of(other) == name;
  };
  return std::any_of(options.forwarded.begin(), options.forwarded.end(), same_name) ||
         std::any_of(options.exports.begin(), options.exports.end(), same_name);
}

/// The interface at which most peers reached the host, then the others that --network-interfaces allows.
std::vector<std::string> interfaces_of(const AddressBook::Entry& host) {
  const std::vector<std::string>& chosen = host.chosen_interfaces;
  const std::string& best = host.best_interface();
  std::vector<std::string> names;
  if (chosen.empty() || std::count(chosen.begin(), chosen.end(), best) > 0) names.push_back(best);
  for (const std::string& name : chosen) {
    if (std::count(names.begin(), names.end(), name) == 0) names.push_back(name);
  }
  return names;
}

}  // namespace

JobEnvironment job_environment(const ProgramOptions& options, std::vector<std::string> own,
                               const Route& route, bool in_pods) {
  JobEnvironment job;
  for (std::string& variable : own) {
    if (name_of(variable) == "ROUNDEL_ROLE") continue;  // Of a job that this launcher runs in.
    if (name_of(variable) == kSrunArgsVariable) continue;
    const bool goes_anyway = !route.remote() || is_named_by_user(options, variable);
    if (!goes_anyway && (in_pods || is_host_bound(variable))) continue;
    if (!goes_anyway && route.kind == Route::Kind::kSrun && is_step_bound(variable)) continue;
    // srun has brought the others along, and the image's own have replaced some.
    if (!goes_anyway && route.may_enter_container && !variable.starts_with("SLURM_")) continue;
    (!goes_anyway && is_account_bound(variable) ? job.account : job.variables).push_back(std::move(variable));
  }
  job.variables.insert(job.variables.end(), options.exports.begin(), options.exports.end());
  return job;
}

HostEnvironment host_environment(const ProgramOptions& options, const AddressBook::Entry& host,
                                 const Master& master, const Attempt& attempt) {
  const std::vector<std::string> interfaces = interfaces_of(host);
  std::string list;
  for (const std::string& name : interfaces) list += concat(list.empty() ? "" : ",", name);
  HostEnvironment environment{
      .assigned = {concat("MASTER_ADDR=", master.address), concat("MASTER_PORT=", master.port),
                   concat("HOROVOD_GLOO_RENDEZVOUS_ADDR=", master.address),
                   concat("HOROVOD_GLOO_RENDEZVOUS_PORT=", master.port), "HOROVOD_CONTROLLER=gloo",
                   "HOROVOD_CPU_OPERATIONS=gloo", concat("TORCHELASTIC_RUN_ID=", attempt.job_id),
                   concat("TORCHELASTIC_RESTART_COUNT=", attempt.restarts),
                   concat("TORCHELASTIC_MAX_RESTARTS=", attempt.max_restarts),
                   // With True, rank 0 would wait for a store that nobody serves.
                   "TORCHELASTIC_USE_AGENT_STORE=False"},
      // A worker writes to a pipe, where Python would hold its lines back.
      .defaults = {"PYTHONUNBUFFERED=1", "ROLE_NAME=default", "TORCH_NCCL_ASYNC_ERROR_HANDLING=1",
                   "TORCHELASTIC_SIGNALS_TO_HANDLE=SIGTERM,SIGINT,SIGHUP,SIGQUIT"}};
  std::vector<std::string>& network =
      options.network.interfaces.empty() ? environment.defaults : environment.assigned;
  // Without a second "=", NCCL takes each name as a prefix, and eth1 matches eth10.
  network.insert(network.end(), {"NCCL_SOCKET_IFNAME==" + list, "GLOO_SOCKET_IFNAME=" + interfaces.front(),
                                 "HOROVOD_GLOO_IFACE=" + interfaces.front()});
  std::erase_if(environment.assigned,
                [&](const std::string& each) { return is_named_by_user(options, each); });
  return environment;
}

std::vector<std::string> worker_environment(const RankInfo& ranks, const std::string& host_name,
                                            size_t hosts) {
  return {
      concat("HOROVOD_HOSTNAME=", host_name),
      concat("HOROVOD_RANK=", ranks.rank),
      concat("HOROVOD_SIZE=", ranks.size),
      concat("HOROVOD_LOCAL_RANK=", ranks.local_rank),
      concat("HOROVOD_LOCAL_SIZE=", ranks.local_size),
      concat("HOROVOD_CROSS_RANK=", ranks.cross_rank),
      concat("HOROVOD_CROSS_SIZE=", ranks.cross_size),
      concat("RANK=", ranks.rank),
      concat("WORLD_SIZE=", ranks.size),
      concat("LOCAL_RANK=", ranks.local_rank),
      concat("LOCAL_WORLD_SIZE=", ranks.local_size),
      concat("GROUP_RANK=", ranks.host),
      concat("GROUP_WORLD_SIZE=", hosts),
      concat("ROLE_RANK=", ranks.rank),
      concat("ROLE_WORLD_SIZE=", ranks.size),
  };
}

SlurmEnvironment::SlurmEnvironment(std::vector<Host> ring, const SlurmOptions& slurm)
    : shared_(slurm.job_variables) {
  for (const Host& host : ring) first_ranks_.push_back(first_ranks_.back() + host.slots);
  if (ring.size() == 1 && !slurm.local_node.empty()) ring[0].name = slurm.local_node;
  const uint32_t size = first_ranks_.back();
  const std::string counts = format_task_counts(ring);
  shared_.insert(shared_.end(),
                 {concat("SLURM_NTASKS=", size), concat("SLURM_NPROCS=", size),
                  concat("SLURM_STEP_NUM_TASKS=", size), concat("SLURM_NNODES=", ring.size()),
                  concat("SLURM_STEP_NUM_NODES=", ring.size()), "SLURM_TASKS_PER_NODE=" + counts,
                  "SLURM_STEP_TASKS_PER_NODE=" + counts, "SLURM_STEP_NODELIST=" + format_node_list(ring)});
}

std::vector<std::string> SlurmEnvironment::of_worker(const RankInfo& ranks) const {
  const uint32_t first = first_ranks_.at(ranks.host);
  const uint32_t end = first_ranks_.at(ranks.host + 1);
  std::string on_node;
  for (uint32_t rank = first; rank < end; ++rank) on_node += concat(rank == first ? "" : ",", rank);
  std::vector<std::string> variables = shared_;
  variables.insert(variables.end(),
                   {concat("SLURM_PROCID=", ranks.rank), concat("SLURM_LOCALID=", ranks.local_rank),
                    concat("SLURM_NODEID=", ranks.host), "SLURM_GTIDS=" + on_node,
                    // Lightning insists on it, and compares it with the node's devices.
                    concat("SLURM_NTASKS_PER_NODE=", end - first)});
  return variables;
}

}  // namespace roundel::launcher
