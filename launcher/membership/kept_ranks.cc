#include "launcher/membership/kept_ranks.h"

#include <algorithm>
#include <functional>
#include <set>

namespace roundel::launcher {
namespace {

using RankRun = std::vector<uint32_t>;

void fill_in_place(Ranks& ranks, const Ranks& last, std::set<WorkerId>& free) {
  for (const auto& [rank, id] : last) {
    if (!ranks.contains(rank) && free.erase(id) != 0) ranks[rank] = id;
  }
  for (const auto& [rank, id] : last) {
    const auto neighbour = free.lower_bound({id.host, 0});
    if (!ranks.contains(rank) && neighbour != free.end() && neighbour->host == id.host)
      ranks[rank] = free.extract(neighbour).value();
  }
}

/// The longest first.
std::vector<RankRun> find_vacant_runs(uint32_t size, const Ranks& ranks, const Ranks& last) {
  const auto host_of = [&](uint32_t rank) { return last.contains(rank) ? last.at(rank).host : UINT32_MAX; };
  std::vector<RankRun> runs;
  for (uint32_t rank = 0; rank < size; ++rank) {
    if (ranks.contains(rank)) continue;
    if (runs.empty() || runs.back().back() != rank - 1 || host_of(rank) != host_of(rank - 1))
      runs.emplace_back();
    runs.back().push_back(rank);
  }
  std::ranges::stable_sort(runs, std::greater(), &RankRun::size);
  return runs;
}

/// Best fit decreasing. A run that fits no host begins on the one with the most room.
void fill_elsewhere(Ranks& ranks, const std::vector<RankRun>& runs, std::set<WorkerId>& free) {
  std::map<uint32_t, size_t> room_of_host;
  for (const WorkerId id : free) ++room_of_host[id.host];
  std::set<std::pair<size_t, uint32_t>> hosts_by_room;
  for (const auto& [host, room] : room_of_host) hosts_by_room.emplace(room, host);
  for (const RankRun& run : runs) {
    for (size_t next = 0; next < run.size();) {
      const size_t wanted = std::min(run.size() - next, hosts_by_room.rbegin()->first);
      const auto [room, host] = hosts_by_room.extract(hosts_by_room.lower_bound({wanted, 0})).value();
      for (const size_t end = next + wanted; next < end; ++next)
        ranks[run[next]] = free.extract(free.lower_bound({host, 0})).value();
      if (room > wanted) hosts_by_room.emplace(room - wanted, host);
    }
  }
}

}  // namespace

std::vector<WorkerId> fill_lost_ranks(uint32_t size, Ranks survivors, const Ranks& last,
                                      const std::vector<WorkerId>& newcomers) {
  Ranks ranks = std::move(survivors);
  std::set<WorkerId> free(newcomers.begin(), newcomers.end());
  fill_in_place(ranks, last, free);
  fill_elsewhere(ranks, find_vacant_runs(size, ranks, last), free);
  std::vector<WorkerId> workers;
  workers.reserve(size);
  for (const auto& [rank, id] : ranks) workers.push_back(id);
  return workers;
}

}  // namespace roundel::launcher
