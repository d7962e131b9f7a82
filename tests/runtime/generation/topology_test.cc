#include "runtime/generation/topology.h"

#include <catch2/catch.hpp>

namespace roundel::runtime {
namespace {

TEST_CASE("cross ranks count the hosts that have a worker in the same place") {
  const auto [rank, local_rank, cross_rank, cross_size] = GENERATE(
      table<int, int, int, int>({{0, 0, 0, 3}, {1, 1, 0, 2}, {2, 2, 0, 1}, {3, 0, 1, 3}, {5, 1, 1, 2}}));
  const Topology topology({{"a", 3}, {"b", 1}, {"c", 2}}, rank, local_rank, 6);
  CHECK(topology.size() == 6);
  CHECK(topology.rank_info().cross_rank == cross_rank);
  CHECK(topology.rank_info().cross_size == cross_size);
  CHECK(topology.describe(3) == "rank 3 on b");
}

TEST_CASE("a host with several runs of ranks counts once") {
  const std::vector<Topology::Host> runs{{"a", 1}, {"b", 1}, {"a", 1}, {"b", 1}, {"a", 1}};
  CHECK(Topology(runs, 3, 1, 5).rank_info() == RankInfo{3, 5, 1, 2, 1, 2});
  CHECK(Topology(runs, 4, 2, 5).rank_info() == RankInfo{4, 5, 2, 3, 0, 1});
  CHECK_FALSE(Topology(runs, 0, 0, 5).is_homogeneous());
}

TEST_CASE("lists of ranks are short") {
  CHECK(list_ranks(std::vector{3}) == "rank 3");
  CHECK(list_ranks(std::vector{0, 1, 2, 5, 7, 8}) == "ranks 0-2, 5, 7-8");
  CHECK(list_ranks(std::vector{0, 2, 4, 6, 8, 10, 12, 14, 16, 18}) ==
        "ranks 0, 2, 4, 6, 8, 10, 12, 14 and 2 more");
}

}  // namespace
}  // namespace roundel::runtime
