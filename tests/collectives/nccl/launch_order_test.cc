#include "collectives/nccl/launch_order.h"

#include <catch2/catch.hpp>
#include <random>

namespace roundel::tests {
namespace {

using Order = collectives::nccl::LaunchOrder<int>;

/// A team that agrees on one item after another, with its members' steps taken at random.
struct SimulatedTeam {
  std::vector<int> ranks;
  int rounds = 0;
  std::map<int, Order::Place> proposals{};
  std::vector<int> to_confirm{};
};

TEST_CASE("however rounds interleave, no ranks launch in orders that wait for each other") {
  constexpr int kRounds = 20;
  std::mt19937 random(GENERATE(range(0, 50)));
  std::vector<SimulatedTeam> teams{{{0, 1, 2, 3}}, {{0, 1}}, {{1, 2}}, {{0, 2}}, {{2, 3}}};
  std::vector<Order> orders(4);
  std::vector<std::vector<int>> launched(4);

  while (std::ranges::any_of(teams, [](const SimulatedTeam& team) { return team.rounds < kRounds; })) {
    const size_t number = random() % teams.size();
    SimulatedTeam& team = teams[number];
    const int rank = team.ranks[random() % team.ranks.size()];
    if (team.rounds == kRounds) continue;
    if (!team.proposals.contains(rank)) {
      team.proposals[rank] = orders[rank].propose(number);
      team.to_confirm.push_back(rank);
    } else if (team.proposals.size() == team.ranks.size() && std::erase(team.to_confirm, rank) != 0) {
      uint64_t highest = 0;
      for (const auto& [member, place] : team.proposals) highest = std::max(highest, place.number);
      orders[rank].confirm(team.proposals[rank], highest, static_cast<int>(number) * kRounds + team.rounds);
      while (orders[rank].has_due()) launched[rank].push_back(orders[rank].take_due());
      if (team.to_confirm.empty()) team = {team.ranks, team.rounds + 1};
    }
  }

  // An item runs once it is first in line on all of its ranks.
  for (int left = static_cast<int>(teams.size()) * kRounds; left > 0; --left) {
    const auto can_run = [&](const std::vector<int>& line) {
      return !line.empty() && std::ranges::all_of(teams[line[0] / kRounds].ranks, [&](int rank) {
        return !launched[rank].empty() && launched[rank][0] == line[0];
      });
    };
    const auto line = std::ranges::find_if(launched, can_run);
    REQUIRE(line != launched.end());
    for (const int rank : teams[line->front() / kRounds].ranks) launched[rank].erase(launched[rank].begin());
  }
}

}  // namespace
}  // namespace roundel::tests
