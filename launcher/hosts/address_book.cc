#include "launcher/hosts/address_book.h"

#include <algorithm>

namespace roundel::launcher {

void AddressBook::confirm(uint32_t host, const std::vector<std::string>& addresses) {
  std::map<std::string, uint32_t>& counts = confirmations_.at(host);
  for (const std::string& address : addresses) ++counts[address];
  // The others stay on the list: a host that has not probed may have a route to one of them only.
  std::vector<std::string>& known = entries_[host].addresses;
  std::stable_sort(known.begin(), known.end(),
                   [&](const std::string& a, const std::string& b) { return counts[a] > counts[b]; });
}

std::vector<uint32_t> AddressBook::probe_targets(uint32_t host) const {
  std::vector<uint32_t> targets;
  if (host + 1 < entries_.size()) targets.push_back(host + 1);
  if (host != 0) targets.push_back(0);
  return targets;
}

}  // namespace roundel::launcher
