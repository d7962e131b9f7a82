#include "collectives/nccl/launch_order.h"

#include <catch2/catch.hpp>
#include <random>

namespace roundel::tests {
namespace {

using Order = collectives::nccl::LaunchOrder<int>;

/// A group that agrees on one item after another, with its members' steps taken at random.
struct SimulatedGroup {
  std::vector<int> ranks;
  int rounds = 0;
  std::map<int, Order::Timestamp> proposals{};
  std::vector<int> to_confirm{};
};

TEST_CASE("however rounds interleave, no ranks launch in orders that wait for each other") {
  constexpr int kRounds = 20;
  std::mt19937 random(GENERATE(range(0, 50)));
  std::vector<SimulatedGroup> groups{{{0, 1, 2, 3}}, {{0, 1}}, {{1, 2}}, {{0, 2}}, {{2, 3}}};
  std::vector<Order> orders(4);
  std::vector<std::vector<int>> launched(4);

  while (std::ranges::any_of(groups, [](const SimulatedGroup& group) { return group.rounds < kRounds; })) {
    const size_t number = random() % groups.size();
    SimulatedGroup& group = groups[number];
    const int rank = group.ranks[random() % group.ranks.size()];
    if (group.rounds == kRounds) continue;
    if (!group.proposals.contains(rank)) {
      group.proposals[rank] = orders[rank].propose(number);
      group.to_confirm.push_back(rank);
    } else if (group.proposals.size() == group.ranks.size() && std::erase(group.to_confirm, rank) != 0) {
      uint64_t highest = 0;
      for (const auto& [member, timestamp] : group.proposals) highest = std::max(highest, timestamp.number);
      orders[rank].confirm(group.proposals[rank], highest, static_cast<int>(number) * kRounds + group.rounds);
      while (orders[rank].has_due()) launched[rank].push_back(orders[rank].take_due());
      if (group.to_confirm.empty()) group = {group.ranks, group.rounds + 1};
    }
  }

  // An item runs once it is first in line on all of its ranks.
  for (int left = static_cast<int>(groups.size()) * kRounds; left > 0; --left) {
    const auto can_run = [&](const std::vector<int>& line) {
      return !line.empty() && std::ranges::all_of(groups[line[0] / kRounds].ranks, [&](int rank) {
        return !launched[rank].empty() && launched[rank][0] == line[0];
      });
    };
    const auto line = std::ranges::find_if(launched, can_run);
    REQUIRE(line != launched.end());
    for (const int rank : groups[line->front() / kRounds].ranks) launched[rank].erase(launched[rank].begin());
  }
}

}  // namespace
}  // namespace roundel::tests
