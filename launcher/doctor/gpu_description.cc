#include "launcher/doctor/gpu_description.h"

#include <algorithm>
#include <cstdlib>

#include "launcher/text/refusal.h"

namespace roundel::launcher {
namespace {

constexpr uint32_t kOldestNccl = 21400;
constexpr const char* kNoValue = "-";

std::string cuda_text(uint32_t version) { return concat("CUDA ", version / 1000, '.', version % 1000 / 10); }

/// Up to 2.8, the minor number had one digit.
std::string nccl_text(uint32_t version) {
  const uint32_t scale = version < 10000 ? 1000 : 10000;
  return concat(version / scale, '.', version % scale / 100, '.', version % 100);
}

std::string number_for_workers(const wire::Inventory& inventory, uint32_t gpu) {
  // If some are hidden, an unknown order leaves open which.
  if (inventory.order_unknown()) return "?";
  const auto found = std::ranges::find(inventory.visible(), gpu);
  return found == inventory.visible().end() ? "hidden" : concat(found - inventory.visible().begin());
}

std::string build_notice(const std::string& host, const wire::Inventory& inventory) {
  if (inventory.build_cuda().empty()) {
    return concat("roundel on ", host, " was built without CUDA, so its collectives take no GPU tensors; ",
                  "build it where a CUDA toolkit is installed");
  }
  const auto major = static_cast<uint32_t>(std::strtoul(inventory.build_cuda().c_str(), nullptr, 10));
  if (inventory.driver_cuda() == 0 || inventory.driver_cuda() / 1000 >= major) return {};
  return concat("the driver on ", host, " supports ", cuda_text(inventory.driver_cuda()),
                ", and this build needs CUDA ", major, "; update the driver, or build with an older toolkit");
}

std::string nccl_notice(const std::string& host, const wire::Inventory::Nccl& nccl) {
  if (nccl.version() >= kOldestNccl) return {};
  return concat(nccl.version() == 0
                    ? concat("NCCL cannot be loaded on ", host, ": ", nccl.error())
                    : concat(host, " has NCCL ", nccl_text(nccl.version()), " in ", nccl.file()),
                "; unless your framework brings its own, install NCCL 2.14 or later, or name its file in "
                "ROUNDEL_NCCL_LIBRARY");
}

}  // namespace

std::string describe_build(const wire::Inventory& inventory) {
  return inventory.build_cuda().empty() ? "CPU only" : "CUDA " + inventory.build_cuda();
}

std::string describe_driver(const wire::Inventory& inventory) {
  if (inventory.driver().empty())
    return inventory.absence().empty() ? "none" : concat("none (", inventory.absence(), ')');
  if (inventory.driver_cuda() == 0) return inventory.driver();
  return concat(inventory.driver(), " (", cuda_text(inventory.driver_cuda()), ')');
}

std::string describe_nccl(const wire::Inventory& inventory) {
  if (!inventory.has_nccl()) return kNoValue;
  return inventory.nccl().version() == 0 ? "none" : nccl_text(inventory.nccl().version());
}

Row gpu_heading() { return {"GPU", "NAME", "MEMORY", "PCI ADDRESS", "NODE", "UUID"}; }

std::vector<Row> gpu_rows(const wire::Inventory& inventory) {
  std::vector<Row> rows;
  for (const wire::Gpu& gpu : inventory.gpus()) {
    rows.push_back({number_for_workers(inventory, rows.size()), gpu.name() + (gpu.mig() ? " (MIG)" : ""),
                    gpu.memory_bytes() == 0 ? kNoValue : concat(gpu.memory_bytes() >> 20, " MiB"),
                    gpu.pci_address().empty() ? kNoValue : gpu.pci_address(),
                    gpu.has_numa_node() ? concat(gpu.numa_node()) : kNoValue, gpu.uuid()});
  }
  return rows;
}

std::vector<std::string> gpu_notices(const std::string& host, const wire::Inventory& inventory) {
  std::vector<std::string> notices;
  if (inventory.gpus().empty()) return notices;
  // -1 is the usual way to hide all.
  if (inventory.has_ignored_entry() && inventory.ignored_entry() != "-1") {
    notices.push_back(concat("CUDA_VISIBLE_DEVICES leaves ", counted(inventory.visible_size(), "GPU"), " on ",
                             host, ", since ", in_quotes(inventory.ignored_entry()),
                             " names none or repeats one; list either indices or UUIDs, each once"));
  }
  if (inventory.visible().empty()) return notices;
  if (inventory.order_unknown()) {
    notices.push_back(concat("the GPUs of ", host,
                             " differ, so CUDA's order of them is unknown and workers are ",
                             "not bound to NUMA nodes; set CUDA_DEVICE_ORDER=PCI_BUS_ID"));
  }
  if (inventory.gpus(inventory.visible(0)).mig()) {
    notices.push_back(concat(host,
                             " has a GPU in MIG mode, so it counts as having one GPU; turn MIG off, or ",
                             "leave that GPU out of CUDA_VISIBLE_DEVICES"));
  }
  notices.push_back(build_notice(host, inventory));
  if (!inventory.build_cuda().empty()) notices.push_back(nccl_notice(host, inventory.nccl()));
  std::erase(notices, "");
  return notices;
}

}  // namespace roundel::launcher
