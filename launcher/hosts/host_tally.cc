#include "launcher/hosts/host_tally.h"

#include <algorithm>
#include <utility>

namespace roundel::launcher {

void HostTally::add(const HostEntry& entry, std::string_view place) {
  // One note is enough for a file that has the same slip on every line.
  if (!entry.doubt.empty() && !std::exchange(has_doubted_, true)) {
    notes_.push_back(concat(place, ": ", entry.doubt));
  }
  const uint32_t slots = std::max(entry.traits.slots, 1U);
  for (const std::string& name : entry.names) {
    const auto [mention, is_new] =
        first_mentions_.try_emplace(name, Mention{hosts_.size(), entry.traits.slots != 0});
    if (is_new) {
      if (hosts_.size() == kMaxHosts) refuse("there are more than the limit of ", kMaxHosts, " hosts");
      Host& host = hosts_.emplace_back(entry.traits);
      host.name = name;
      host.slots = slots;
      host.gpu_slots = entry.traits.slots == 0 ? kMaxSlots : 0;
    } else {
      add_again(mention->second, entry.traits);
    }
    slots_ += slots;
    if (slots_ > kMaxWorkers) refuse("there are more than the limit of ", kMaxWorkers, " slots in all");
  }
}

void HostTally::add_again(const Mention& first, const Host& traits) {
  Host& host = hosts_[first.host];
  if (traits.user != host.user || traits.port != host.port) {
    refuse(host.name, " is listed twice, with different users or ports; if these are two hosts, ",
           "give each an alias in ~/.ssh/config");
  }
  if (first.gave_slots || traits.slots != 0) {
    refuse(host.name, " is listed twice; list it once, with all of its slots");
  }
  if (traits.rack != host.rack) refuse(host.name, " is listed in two racks; give it one rack= throughout");
  host.gpu_slots = 0;
  if (++host.slots > kMaxSlots) refuse(host.name, " has more than the limit of ", kMaxSlots, " slots");
}

}  // namespace roundel::launcher
