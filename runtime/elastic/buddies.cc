#include "runtime/elastic/buddies.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <numeric>
#include <tuple>

namespace roundel::runtime {
namespace {

/// What may fail as a whole.
enum class Domain : uint8_t { kRack, kHost, kRank };

/// Gives buddies from `pool` to those of its ranks that have none. It is sorted by rack and host.
void pair_within(std::span<const RankPlace> ranks, std::span<const int> pool, Domain domain,
                 std::vector<int>& buddies) {
  const auto are_together = [&](int one, int other) {
    if (domain == Domain::kRank) return one == other;
    return domain == Domain::kRack ? ranks[one].rack == ranks[other].rack
                                   : ranks[one].host == ranks[other].host;
  };
  std::vector<size_t> starts;
  size_t largest = 0;
  for (size_t i = 0; i < pool.size(); ++i) {
    if (i == 0 || !are_together(pool[i - 1], pool[i])) starts.push_back(i);
    largest = std::max(largest, i + 1 - starts.back());
  }
  // A few hosts in another rack have no room for the copies of all others.
  if (starts.size() < 2 || (domain == Domain::kRack && 3 * largest > 2 * pool.size())) return;
  starts.push_back(pool.size());

  // A shift by the largest domain takes every rank out of its own, unless that has most of them.
  for (size_t each = 0; each + 1 < starts.size(); ++each) {
    const std::span<const int> owners = pool.subspan(starts[each], starts[each + 1] - starts[each]);
    std::vector<int> keepers;
    for (size_t i = 0; i < pool.size() && keepers.size() < owners.size(); ++i) {
      const int keeper = pool[(starts[each] + largest + i) % pool.size()];
      if (!ranks[keeper].leaves && !are_together(keeper, owners[0])) keepers.push_back(keeper);
    }
    for (size_t i = 0; i < owners.size() && !keepers.empty(); ++i) {
      if (buddies[owners[i]] < 0) buddies[owners[i]] = keepers[i % keepers.size()];
    }
  }
}

}  // namespace

std::vector<int> choose_buddies(std::span<const RankPlace> ranks) {
  const int size = static_cast<int>(ranks.size());
  std::vector<int> all(size);
  std::iota(all.begin(), all.end(), 0);
  std::ranges::stable_sort(all, {}, [&](int rank) { return std::tie(ranks[rank].rack, ranks[rank].host); });
  std::map<int, std::vector<int>> replica_sets;
  for (const int rank : all) replica_sets[ranks[rank].replica_set].push_back(rank);

  std::vector<int> buddies(size, -1);
  const auto pair = [&](std::initializer_list<Domain> domains) {
    for (const Domain domain : domains) {
      for (const auto& [number, replicas] : replica_sets) pair_within(ranks, replicas, domain, buddies);
    }
    for (const Domain domain : domains) pair_within(ranks, all, domain, buddies);
  };
  pair({Domain::kRack, Domain::kHost});
  pair({Domain::kRank});
  for (int rank = 0; rank < size && size > 1; ++rank) {
    if (buddies[rank] < 0) buddies[rank] = (rank + 1) % size;
  }
  return buddies;
}

}  // namespace roundel::runtime
