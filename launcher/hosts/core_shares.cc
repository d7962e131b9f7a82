#include "launcher/hosts/core_shares.h"

#include <algorithm>

namespace roundel::launcher {

void CoreShares::enter(uint32_t host, uint32_t workers, const std::string& pool, double cores) {
  Pool& shared = pools_[pool];
  shared.cores = cores;
  shared.workers += workers;
  pools_by_host_.emplace(host, &shared);
}

uint32_t CoreShares::share(uint32_t host, uint32_t most_workers) const {
  const auto [first, last] = pools_by_host_.equal_range(host);
  double least = 0;
  for (auto entry = first; entry != last; ++entry) {
    const double share = entry->second->cores / std::min(entry->second->workers, most_workers);
    if (entry == first || share < least) least = share;
  }
  return static_cast<uint32_t>(std::max(least, 1.0));
}

}  // namespace roundel::launcher
