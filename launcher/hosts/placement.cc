#include "launcher/hosts/placement.h"

#include <algorithm>
#include <map>

namespace roundel::launcher {

std::vector<Host> group_by_rack(std::vector<Host> hosts) {
  std::map<std::string, size_t> first_of_rack;
  std::multimap<size_t, size_t> order;  // Equal keys stay as they were inserted.
  for (size_t host = 0; host < hosts.size(); ++host) {
    const std::string& rack = hosts[host].rack;
    order.emplace(rack.empty() ? host : first_of_rack.emplace(rack, host).first->second, host);
  }
  std::vector<Host> ring;
  ring.reserve(hosts.size());
  for (const auto& [first, host] : order) ring.push_back(std::move(hosts[host]));
  return ring;
}

uint32_t count_slots(const std::vector<Host>& hosts) {
  uint32_t slots = 0;
  for (const Host& host : hosts) slots += host.slots;
  return slots;
}

bool depends_on_gpus(const std::vector<Host>& hosts) {
  return std::ranges::any_of(hosts, [](const Host& host) { return host.gpu_slots != 0; });
}

std::vector<Host> fill_slots(std::vector<Host> hosts, uint32_t workers) {
  uint32_t placed = 0;
  for (Host& host : hosts) {
    host.slots = std::min(host.slots, workers - placed);
    if (workers - placed <= 1) host.gpu_slots = 0;
    placed += host.slots;
  }
  std::erase_if(hosts, [](const Host& host) { return host.slots == 0; });
  return hosts;
}

std::vector<Host> spread(std::vector<Host> hosts, uint32_t workers) {
  for (size_t index = 0; index < hosts.size(); ++index) {
    hosts[index].slots = workers / hosts.size() + (index < workers % hosts.size() ? 1 : 0);
    hosts[index].gpu_slots = 0;
    if (hosts[index].slots > kMaxSlots)
      refuse("-np asks for more than the limit of ", kMaxSlots, " workers a host");
  }
  return hosts;
}

std::vector<std::vector<RankInfo>> place_workers(const std::vector<Host>& hosts) {
  std::vector<std::vector<RankInfo>> places(hosts.size());
  std::vector<uint32_t> hosts_with_slot;
  uint32_t size = 0;
  for (uint32_t host = 0; host < hosts.size(); ++host) {
    const uint32_t slots = hosts[host].slots;
    if (hosts_with_slot.size() < slots) hosts_with_slot.resize(slots);
    for (uint32_t slot = 0; slot < slots; ++slot) {
      places[host].push_back({.host = host,
                              .rank = size++,
                              .local_rank = slot,
                              .local_size = slots,
                              .cross_rank = hosts_with_slot[slot]++});
    }
  }
  for (std::vector<RankInfo>& host : places) {
    for (RankInfo& place : host) {
      place.size = size;
      place.cross_size = hosts_with_slot[place.local_rank];
    }
  }
  return places;
}

}  // namespace roundel::launcher
