#include "launcher/doctor/gpu_findings.h"

#include <algorithm>
#include <map>

#include "launcher/doctor/gpu_description.h"
#include "launcher/hosts/gpu_slot_count.h"

namespace roundel::launcher {
namespace {

using Inventories = std::vector<std::optional<wire::Inventory>>;

/// By host; none at all if a count of GPUs that they depend on is missing. Throws Failure.
std::vector<uint32_t> count_workers(const DoctorOptions& job, const Inventories& inventories) {
  GpuSlotCount slot_count(job.hosts, job.workers);
  for (uint32_t host = 0; host < inventories.size(); ++host) {
    const std::optional<wire::Inventory>& inventory = inventories[host];
    if (inventory && inventory->fault().empty()) slot_count.enter(host, inventory->visible_size());
    // With no number to share out, the other hosts' workers do not depend on this one's.
    if (!job.workers.exactly) slot_count.enter(host, 0);
  }
  if (!slot_count.is_complete()) return {};
  std::vector<uint32_t> workers;
  for (const Host& host : slot_count.settle()) workers.push_back(host.slots);
  workers.resize(job.hosts.size());
  return workers;
}

Report::Host summarise(const std::string& name, const wire::Inventory& inventory, Report::Check workers) {
  Report::Check driver{"DRIVER", describe_driver(inventory)};
  Report::Check gpus{"GPUS", concat(inventory.visible_size())};
  if (!inventory.fault().empty()) {
    driver.fault = concat("on ", name, ", ", inventory.fault(), "; check nvidia-smi there");
    gpus.result.clear();
  }
  return {name,
          {std::move(workers),
           gpus,
           {"BUILD", describe_build(inventory)},
           driver,
           {"NCCL", describe_nccl(inventory)}}};
}

/// What only shows with all hosts side by side.
void compare_hosts(const DoctorOptions& job, const Inventories& inventories,
                   std::vector<std::string>& notices) {
  std::map<std::string, std::string> host_by_nccl;
  std::map<std::string, std::string> host_by_gpu;
  std::string without_gpus;
  for (uint32_t host = 0; host < inventories.size(); ++host) {
    const std::optional<wire::Inventory>& inventory = inventories[host];
    if (!inventory || !inventory->fault().empty()) continue;
    const std::string& name = job.hosts[host].name;
    if (inventory->visible().empty()) {
      without_gpus += concat(without_gpus.empty() ? "" : ", ", name);
      continue;
    }
    if (inventory->nccl().version() != 0) host_by_nccl.emplace(describe_nccl(*inventory), name);
    const wire::Gpu& first = inventory->gpus(inventory->visible(0));
    if (const auto [owner, is_new] = host_by_gpu.emplace(first.uuid(), name); !is_new && !first.mig()) {
      notices.push_back(concat(owner->second, " and ", name,
                               " have the same GPUs, and NCCL allows one worker ",
                               "on each; list that machine once"));
    }
  }
  if (!host_by_gpu.empty() && !without_gpus.empty()) {
    notices.push_back(concat("no GPU is visible on ", without_gpus,
                             ", though other hosts have some; for a job ",
                             "on GPUs, check nvidia-smi and CUDA_VISIBLE_DEVICES there"));
  }
  if (host_by_nccl.size() < 2) return;
  std::string versions;
  for (const auto& [version, name] : host_by_nccl)
    versions += concat(versions.empty() ? "" : ", ", version, " on ", name);
  notices.push_back(concat("NCCL differs between hosts (", versions,
                           "), and a job needs one version; unless ",
                           "your framework brings its own, install the same everywhere"));
}

}  // namespace

void add_gpu_findings(const DoctorOptions& job, const Inventories& inventories, Report& report) {
  std::vector<uint32_t> workers;
  std::string shortage;
  try {
    workers = count_workers(job, inventories);
  } catch (const Failure& failure) {
    shortage = failure.what();
  }
  for (uint32_t host = 0; host < inventories.size(); ++host) {
    const std::optional<wire::Inventory>& inventory = inventories[host];
    if (!inventory) continue;
    const std::string& name = job.hosts[host].name;
    const bool is_known = !workers.empty() && (inventory->fault().empty() || job.hosts[host].gpu_slots == 0);
    report.gpu_hosts.push_back(summarise(
        name, *inventory, {"WORKERS", is_known ? concat(workers[host]) : "", std::exchange(shortage, "")}));
    for (Row& row : gpu_rows(*inventory)) {
      if (report.gpus.empty()) report.gpus.push_back(gpu_heading());
      row.front().insert(0, name + ':');
      report.gpus.push_back(std::move(row));
    }
    for (std::string& notice : gpu_notices(name, *inventory)) report.notices.push_back(std::move(notice));
    const uint32_t gpus = inventory->visible_size();
    if (gpus != 0 && is_known && workers[host] > gpus) {
      report.notices.push_back(
          concat(name, " gets ", workers[host], " workers and has ", counted(gpus, "GPU"),
                 ", and NCCL allows one worker on each; for a job on GPUs, use -np auto"));
    }
  }
  compare_hosts(job, inventories, report.notices);
}

}  // namespace roundel::launcher
