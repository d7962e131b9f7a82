#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>

namespace roundel::launcher {

/// Some of the workers' streams, in torchrun's masks: 1 is standard output, and 2 standard error.
struct StreamSet {
  uint32_t of_all = 0;
  std::map<uint32_t, uint32_t> by_local_rank;

  [[nodiscard]] uint32_t of(uint32_t local_rank) const {
    const auto found = by_local_rank.find(local_rank);
    return found == by_local_rank.end() ? of_all : found->second;
  }
};

/// Which streams reach the console. The log files and the verdict get all.
struct StreamFilter {
  std::set<uint32_t> local_ranks;  ///< Empty for all.
  StreamSet redirected;
  StreamSet teed;  ///< Shown even if they are redirected.

  [[nodiscard]] bool shows(uint32_t local_rank, bool is_stderr) const {
    return (local_ranks.empty() || local_ranks.contains(local_rank)) &&
           (only_in_files(local_rank) & (is_stderr ? 2 : 1)) == 0;
  }

  /// Whether some stream is redirected and not teed.
  [[nodiscard]] bool redirects_any() const {
    return (redirected.of_all & ~teed.of_all) != 0 ||
           std::ranges::any_of(redirected.by_local_rank,
                               [this](const auto& entry) { return only_in_files(entry.first) != 0; });
  }

  [[nodiscard]] uint32_t only_in_files(uint32_t local_rank) const {
    return redirected.of(local_rank) & ~teed.of(local_rank);
  }
};

}  // namespace roundel::launcher
