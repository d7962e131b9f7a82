#include "agent/gpus/visible_devices.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <vector>

namespace roundel::agent {
namespace {

using Gpus = google::protobuf::RepeatedPtrField<wire::Gpu>;
using Indices = std::vector<uint32_t>;

bool is_uuid(const std::string& entry) { return entry.starts_with("GPU-") || entry.starts_with("MIG-"); }

bool is_named(const wire::Gpu& gpu, const std::string& entry) {
  const auto begins_with_entry = [&](const std::string& uuid) { return uuid.starts_with(entry); };
  if (begins_with_entry(gpu.uuid()) || std::ranges::any_of(gpu.instances(), begins_with_entry)) return true;
  // Older drivers name an instance MIG-GPU-<its GPU's UUID>/<GPU instance>/<compute instance>.
  return gpu.mig() && entry.starts_with("MIG-" + gpu.uuid() + '/');
}

/// A prefix that fits several GPUs names none.
std::optional<uint32_t> by_uuid(const Gpus& gpus, const std::string& entry) {
  const auto named = [&](const wire::Gpu& gpu) { return is_named(gpu, entry); };
  if (!is_uuid(entry) || std::ranges::count_if(gpus, named) != 1) return std::nullopt;
  return std::ranges::find_if(gpus, named) - gpus.begin();
}

/// Whatever follows the digits is ignored.
std::optional<uint32_t> by_index(const Gpus& gpus, const std::string& entry) {
  char* end = nullptr;
  const long index = std::strtol(entry.c_str(), &end, 10);
  if (end == entry.c_str() || index < 0 || index >= gpus.size()) return std::nullopt;
  return index;
}

/// The first entry decides whether the list is one of indices or of UUIDs.
Indices read_list(const std::string& list, wire::Inventory& inventory) {
  Indices chosen;
  for (size_t begin = 0; begin < list.size();) {
    const size_t end = std::min(list.find(',', begin), list.size());
    const std::string entry = list.substr(begin, end - begin);
    const std::optional<uint32_t> gpu = (is_uuid(list) ? by_uuid : by_index)(inventory.gpus(), entry);
    // Two instances of one GPU are no repeat.
    const bool repeated = gpu && !entry.starts_with("MIG-") && std::ranges::count(chosen, *gpu) > 0;
    if (!gpu || repeated) {
      inventory.set_ignored_entry(entry);
      return repeated ? Indices{} : chosen;
    }
    chosen.push_back(*gpu);
    begin = end + 1;
  }
  return chosen;
}

/// A process that can reach a MIG instance gets the first, and no other device.
void apply_mig(const Gpus& gpus, Indices& chosen) {
  std::erase_if(chosen, [&](uint32_t gpu) { return gpus[gpu].mig() && gpus[gpu].instances().empty(); });
  const auto first = std::ranges::find_if(chosen, [&](uint32_t gpu) { return gpus[gpu].mig(); });
  if (first != chosen.end()) chosen = Indices(1, *first);
}

}  // namespace

void choose_visible(const DeviceVariables& variables, wire::Inventory& inventory) {
  const Gpus& gpus = inventory.gpus();
  Indices chosen(gpus.size());
  std::iota(chosen.begin(), chosen.end(), 0);
  if (variables.visible_devices) chosen = read_list(*variables.visible_devices, inventory);
  apply_mig(gpus, chosen);
  inventory.mutable_visible()->Assign(chosen.begin(), chosen.end());

  // By default CUDA puts the fastest first, by a measure of its own, and equals in the order of the bus.
  const bool all_alike =
      std::ranges::all_of(gpus, [&](const wire::Gpu& gpu) { return gpu.name() == gpus[0].name(); });
  inventory.set_order_unknown(!all_alike && !chosen.empty() && variables.device_order != "PCI_BUS_ID" &&
                              !is_uuid(variables.visible_devices.value_or("")));
}

}  // namespace roundel::agent
