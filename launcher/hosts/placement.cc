#include "launcher/hosts/placement.h"

#include <algorithm>

#include "common/concat.h"
#include "common/failure.h"

namespace roundel::launcher {

std::vector<Host> fill_slots(std::vector<Host> hosts, uint32_t workers) {
  uint32_t placed = 0;
  for (Host& host : hosts) {
    host.slots = std::min(host.slots, workers - placed);
    placed += host.slots;
  }
  if (placed < workers) {
    throw Failure(Failure::Kind::kInvalidArgument,
                  concat("-np asks for ", workers, " workers, but the hosts of -H have slots for ", placed,
                         "; lower -np, or add hosts or slots"));
  }
  std::erase_if(hosts, [](const Host& host) { return host.slots == 0; });
  return hosts;
}

std::vector<std::vector<Place>> place_workers(const std::vector<Host>& hosts) {
  std::vector<std::vector<Place>> places(hosts.size());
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
  for (std::vector<Place>& host : places) {
    for (Place& place : host) {
      place.size = size;
      place.cross_size = hosts_with_slot[place.local_rank];
    }
  }
  return places;
}

}  // namespace roundel::launcher
