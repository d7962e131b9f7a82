#include "agent/gpus/slot_gpus.h"

#include <algorithm>

#include "agent/process/command.h"
#include "control/split.h"

namespace roundel::agent {
namespace {

/// Of a GPU in MIG mode, that of the instance which a worker gets.
std::string device_uuid(const wire::Gpu& gpu, const std::string& visible_devices) {
  if (gpu.instances().empty()) return gpu.uuid();
  for (const std::string& entry : split(visible_devices, ',')) {
    if (entry.starts_with("MIG-GPU-")) return entry;
    const auto is_named = [&](const std::string& uuid) { return uuid.starts_with(entry); };
    const auto instance = std::ranges::find_if(gpu.instances(), is_named);
    if (instance != gpu.instances().end()) return *instance;
  }
  return gpu.instances(0);
}

}  // namespace

SlotGpus::SlotGpus(EventLoop& loop, wire::Setup setup, ToLauncher to_launcher)
    : loop_(loop), setup_(std::move(setup)), to_launcher_(std::move(to_launcher)) {
  setup_.clear_input();
}

void SlotGpus::list() {
  const bool may_share = job_variables(setup_)["ROUNDEL_SHARE_GPUS"] == "1";
  if (may_share || !GpuQuery::may_find_gpus(setup_)) return answer({}, may_share);
  query_.emplace(loop_, setup_, [this](const wire::Inventory& inventory) { answer(inventory, false); });
}

void SlotGpus::answer(const wire::Inventory& inventory, bool may_share) {
  wire::FromAgent message;
  wire::GpusListed& listed = *message.mutable_gpus_listed();
  listed.set_may_share(may_share);
  const std::string visible_devices = job_variables(setup_)["CUDA_VISIBLE_DEVICES"];
  for (const uint32_t index : inventory.visible())
    listed.add_uuids(device_uuid(inventory.gpus(static_cast<int>(index)), visible_devices));
  to_launcher_(message);
}

}  // namespace roundel::agent
