#include "launcher/hosts/address_book.h"

#include <algorithm>

namespace roundel::launcher {

const std::string& AddressBook::Entry::best_interface() const {
  const auto is_default = [this](const auto& entry) { return entry.second == default_interface; };
  return !is_probed && std::ranges::any_of(interfaces, is_default) ? default_interface
                                                                   : interfaces.at(addresses.at(0));
}

void AddressBook::confirm(uint32_t host, const std::vector<std::string>& addresses) {
  if (!addresses.empty()) entries_.at(host).is_probed = true;
  std::map<std::string, uint32_t>& counts = confirmations_.at(host);
  for (const std::string& address : addresses) ++counts[address];
  // The others stay on the list: a host that has not probed may have a route to one of them only.
  std::vector<std::string>& known = entries_[host].addresses;
  std::stable_sort(known.begin(), known.end(),
                   [&](const std::string& a, const std::string& b) { return counts[a] > counts[b]; });
}

std::vector<uint32_t> AddressBook::probe_targets(uint32_t host) const {
  std::vector<uint32_t> targets;
  const uint32_t successor = (host + 1) % entries_.size();
  if (successor != 0) targets.push_back(successor);
  if (!are_twins(host, successor)) {
    for (uint32_t next = successor + 1; next < entries_.size() && are_twins(next, successor); ++next) {
      targets.push_back(next);
    }
  }
  if (host != 0) targets.push_back(0);
  return targets;
}

bool AddressBook::are_twins(uint32_t a, uint32_t b) const {
  return !entries_[a].machine.empty() && entries_[a].machine == entries_[b].machine &&
         entries_[a].interfaces == entries_[b].interfaces;
}

}  // namespace roundel::launcher
