#include <algorithm>

#include "launcher/agents/inventories.h"
#include "launcher/cli/subcommands.h"
#include "launcher/hosts/gpu_slot_count.h"
#include "launcher/hosts/placement.h"
#include "launcher/text/table.h"
#include "launcher/text/values.h"

namespace roundel::launcher {
namespace {

std::string describe_login(const Host& host, const ConnectOptions& options) {
  if (options.daemons) return "agent at " + plan_routes({host}, options)[0].address;
  if (options.slurm.steps.contains(host.name)) {
    std::string line = "srun";
    for (const std::string& word : step_options(host.name, options.slurm))
      line += ' ' + (is_made_of_alphanumerics(word, "-_=:,./+@") ? word : shell_quote(word));
    return line;
  }
  const SshOptions& ssh = options.ssh;
  if (host.user.empty() && host.port == 0 && is_local(host.name)) return "local";
  const int port = host.port != 0 ? host.port : ssh.port;
  return concat("ssh ", port != 0 ? concat("-p ", port, ' ') : "", host.user, host.user.empty() ? "" : "@",
                host.name);
}

/// As Staffing places them: in the slots that the members leave, and first on hosts that have no member.
std::string describe_spares(std::vector<Host> hosts, const std::vector<Host>& members, uint32_t spares) {
  hosts[members.size() - 1].slots -= members.back().slots;
  hosts.erase(hosts.begin(), hosts.begin() + std::ssize(members) - 1);
  std::ranges::rotate(hosts, hosts.begin() + 1);
  std::string list;
  for (const Host& host : fill_slots(std::move(hosts), spares))
    list += concat(list.empty() ? "" : ", ", host.slots, " on ", host.name);
  return concat("\nSpares: ", list, '\n');
}

std::string describe_ring(const std::vector<Host>& hosts, const Options& options) {
  std::vector<Row> rows{{"RANKS", "HOST", "WORKERS", "RACK", "LOGIN"}};
  uint32_t rank = 0;
  for (const Host& host : hosts) {
    rows.push_back({host.slots == 1 ? concat(rank) : concat(rank, '-', rank + host.slots - 1), host.name,
                    concat(host.slots), host.rack.empty() ? "-" : host.rack,
                    describe_login(host, options.connect)});
    rank += host.slots;
  }
  return concat(counted(rank, "worker"), " on ", counted(hosts.size(), "host"), ", in ring order:\n",
                align(rows));
}

void count_gpus(Options job, GpuSlotCount& slot_count) {
  std::erase_if(job.hosts, [](const Host& host) { return host.gpu_slots == 0; });
  std::vector<wire::Inventory> inventories;
  try {
    inventories = take_inventories(job.hosts, job.connect, job.program, Commands::Purpose::kCount);
  } catch (const Failure& failure) {
    throw Failure(failure.kind(),
                  "a dry run logs in to count GPUs, unless every host has a slot count and "
                  "-np is not auto: ",
                  failure.what());
  }
  for (uint32_t host = 0, asked = 0; !slot_count.is_complete(); ++host) {
    if (!slot_count.awaits(host)) continue;
    const wire::Inventory& inventory = inventories[asked];
    if (!inventory.fault().empty())
      throw Failure(Failure::Kind::kSystem, GpuSlotCount::explain(job.hosts[asked].name, inventory.fault()));
    slot_count.enter(host, inventory.visible_size());
    ++asked;
  }
}

}  // namespace

Reply dry_run(const DryRun& request, Notes& notes) {
  Options job = request.job;
  const Policy& policy = job.elastic.policy;
  if (!policy.is_static()) {
    job.workers.exactly.reset();
    if (policy.spares == 0) job.hosts = fill_slots(std::move(job.hosts), policy.max_size);
  }
  GpuSlotCount slot_count = job.slot_count();
  if (!slot_count.is_complete()) count_gpus(job, slot_count);
  try {
    job.hosts = slot_count.settle();
  } catch (const Failure& failure) {
    return {kUsageStatus, concat("roundel: ", failure.what(), '\n')};
  }
  if (std::string warning = slot_count.warning(); !warning.empty()) notes.push_back(std::move(warning));
  const uint32_t slots = count_slots(job.hosts);
  if (policy.spares != 0 && slots < policy.first_size + policy.spares)
    return {kUsageStatus, concat("roundel: ", policy.explain_lack_of_slots(slots), '\n')};
  const std::vector<Host> members = fill_slots(job.hosts, std::min(policy.max_size, slots - policy.spares));
  std::string text = describe_ring(members, job);
  if (policy.spares != 0) text += describe_spares(job.hosts, members, policy.spares);
  if (!request.settings.empty()) text += "\nVariables from flags and the config file:\n";
  for (const std::string& variable : request.settings) text += concat(variable, '\n');
  return {0, text};
}

}  // namespace roundel::launcher
