#include "agent/gpus/bindings.h"

#include <algorithm>
#include <iterator>

namespace roundel::agent {

Bindings::Bindings(const wire::Inventory& inventory, const std::vector<uint32_t>& slots, const Numa& numa,
                   const std::vector<uint32_t>& allowed)
    : allowed_cores_(allowed.size()) {
  if (inventory.order_unknown()) return;
  std::map<uint32_t, std::vector<uint32_t>> slots_by_node;
  for (const uint32_t slot : slots) {
    if (slot >= static_cast<uint32_t>(inventory.visible_size())) continue;
    const wire::Gpu& gpu = inventory.gpus(inventory.visible(slot));
    if (gpu.has_numa_node()) slots_by_node[gpu.numa_node()].push_back(slot);
  }
  size_t reached_cores = 0;
  for (const auto& [node, its_slots] : slots_by_node) {
    Binding binding{.node = node};
    std::ranges::set_intersection(numa.cores_of(node), allowed, std::back_inserter(binding.cores));
    reached_cores += binding.cores.size();
    if (binding.cores.size() < its_slots.size() || binding.cores.size() == allowed.size()) continue;
    for (const uint32_t slot : its_slots) by_slot_[slot] = binding;
  }
  // Data loaders need the idle nodes' cores more than they need to be near the GPU.
  if (reached_cores < allowed.size()) by_slot_.clear();
}

std::optional<Binding> Bindings::of(uint32_t slot) const {
  const auto found = by_slot_.find(slot);
  return found == by_slot_.end() ? std::nullopt : std::optional(found->second);
}

uint32_t Bindings::threads(uint32_t slot, uint32_t share) const {
  const std::optional<Binding> binding = of(slot);
  return binding ? std::min<uint32_t>(share, binding->cores.size() / workers_on(binding->node)) : share;
}

uint32_t Bindings::rivals(uint32_t slot, uint32_t workers_on_machine) const {
  const std::optional<Binding> binding = of(slot);
  if (!binding) return workers_on_machine;
  const size_t roaming = workers_on_machine - std::min<size_t>(workers_on_machine, by_slot_.size());
  return workers_on(binding->node) + (roaming * binding->cores.size() + allowed_cores_ - 1) / allowed_cores_;
}

uint32_t Bindings::workers_on(uint32_t node) const {
  return std::ranges::count_if(by_slot_, [&](const auto& entry) { return entry.second.node == node; });
}

}  // namespace roundel::agent
