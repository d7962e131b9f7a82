#include "runtime/elastic/buddies.h"

#include <algorithm>
#include <array>
#include <catch2/catch.hpp>
#include <random>

namespace roundel::runtime {
namespace {

using Buddies = std::vector<int>;

TEST_CASE("a rank's buddy is on the next host, or the next rank of a lone host") {
  CHECK(choose_buddies(std::vector<RankPlace>{{"a"}}) == Buddies{-1});
  CHECK(choose_buddies(std::vector<RankPlace>{{"a"}, {"a"}, {"a"}}) == Buddies{1, 2, 0});
  CHECK(choose_buddies(std::vector<RankPlace>{{"a"}, {"a"}, {"b"}, {"b"}}) == Buddies{2, 3, 0, 1});
  CHECK(choose_buddies(std::vector<RankPlace>{{"a"}, {"b"}, {"a"}}) == Buddies{1, 2, 1});
}

TEST_CASE("a buddy is in another rack, unless that is small") {
  CHECK(choose_buddies(std::vector<RankPlace>{{"a", "1"}, {"b", "1"}, {"c", "2"}, {"d", "2"}}) ==
        Buddies{2, 3, 0, 1});
  CHECK(choose_buddies(std::vector<RankPlace>{{"a", "1"}, {"b", "1"}, {"c", "1"}, {"d", "2"}}) ==
        Buddies{1, 2, 3, 0});
}

TEST_CASE("a replica is the buddy only if it is on another host") {
  const auto with_sets = [](std::array<int, 4> sets) {
    return choose_buddies(std::vector<RankPlace>{{"a", "", false, sets[0]},
                                                 {"a", "", false, sets[1]},
                                                 {"b", "", false, sets[2]},
                                                 {"b", "", false, sets[3]}});
  };
  CHECK(with_sets({0, 1, 1, 0}) == Buddies{3, 2, 1, 0});
  CHECK(with_sets({0, 0, 1, 1}) == Buddies{2, 3, 0, 1});
}

TEST_CASE("in any layout, no host that fails and no ranks that leave take both copies") {
  constexpr std::array<std::string_view, 5> kHosts{"a", "b", "c", "d", "e"};
  std::mt19937 random(GENERATE(range(0, 500)));
  std::vector<RankPlace> ranks(2 + random() % 12);
  for (RankPlace& rank : ranks) {
    const size_t host = random() % kHosts.size();
    rank = {kHosts[host], kHosts[host / 2], random() % 4 == 0, static_cast<int>(random() % 3)};
  }
  const Buddies buddies = choose_buddies(ranks);
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    REQUIRE(buddies[rank] != static_cast<int>(rank));
    const RankPlace& buddy = ranks.at(buddies[rank]);
    const auto stays_elsewhere = [&](const RankPlace& other) {
      return !other.leaves && other.host != ranks[rank].host;
    };
    if (std::ranges::any_of(ranks, stays_elsewhere)) REQUIRE(stays_elsewhere(buddy));
    if (!std::ranges::all_of(ranks, &RankPlace::leaves)) REQUIRE(!(buddy.leaves && ranks[rank].leaves));
  }
}

}  // namespace
}  // namespace roundel::runtime
