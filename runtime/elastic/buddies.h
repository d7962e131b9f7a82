#pragma once

#include <span>
#include <string_view>
#include <vector>

namespace roundel::runtime {

struct RankPlace {
  std::string_view host;
  std::string_view rack{};
  bool leaves = false;
  int replica_set = 0;  ///< Equal for ranks that have the same shards.
};

/// For each rank, the one that keeps a copy of its part; -1 in a world of one.
///
/// That is a rank which stays, on another host if there is one. Among those it prefers one that has the same
/// shards anyway, and then another rack. The copies are spread evenly.
[[nodiscard]] std::vector<int> choose_buddies(std::span<const RankPlace> ranks);

}  // namespace roundel::runtime
