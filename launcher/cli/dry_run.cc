#include <algorithm>

#include "launcher/agents/inventories.h"
#include "launcher/cli/subcommands.h"
#include "launcher/hosts/gpu_slot_count.h"
#include "launcher/hosts/placement.h"
#include "launcher/text/table.h"

namespace roundel::launcher {
namespace {

std::string describe_login(const Host& host, const ConnectOptions& options) {
  if (options.daemons) return "agent at " + plan_routes({host}, options)[0].address;
  if (std::ranges::binary_search(options.slurm_nodes, host.name)) return "srun";
  const SshOptions& ssh = options.ssh;
  if (host.user.empty() && host.port == 0 && is_local(host.name)) return "local";
  const int port = host.port != 0 ? host.port : ssh.port;
  return concat("ssh ", port != 0 ? concat("-p ", port, ' ') : "", host.user, host.user.empty() ? "" : "@",
                host.name);
}

std::string describe_ring(const Options& options) {
  std::vector<Row> rows{{"RANKS", "HOST", "WORKERS", "RACK", "LOGIN"}};
  uint32_t rank = 0;
  for (const Host& host : options.hosts) {
    rows.push_back({host.slots == 1 ? concat(rank) : concat(rank, '-', rank + host.slots - 1), host.name,
                    concat(host.slots), host.rack.empty() ? "-" : host.rack,
                    describe_login(host, options.connect)});
    rank += host.slots;
  }
  return concat(counted(rank, "worker"), " on ", counted(options.hosts.size(), "host"), ", in ring order:\n",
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
    job.hosts = fill_slots(std::move(job.hosts), policy.max_size);
  }
  GpuSlotCount slot_count = job.slot_count();
  if (!slot_count.is_complete()) count_gpus(job, slot_count);
  try {
    job.hosts = slot_count.settle();
  } catch (const Failure& failure) {
    return {kUsageStatus, concat("roundel: ", failure.what(), '\n')};
  }
  if (std::string warning = slot_count.warning(); !warning.empty()) notes.push_back(std::move(warning));
  std::string text = describe_ring(job);
  if (!request.settings.empty()) text += "\nVariables from flags and the config file:\n";
  for (const std::string& variable : request.settings) text += concat(variable, '\n');
  return {0, text};
}

}  // namespace roundel::launcher
