#include "collectives/schedules/planner.h"

#include <catch2/catch.hpp>
#include <set>

#include "bench/simulator/alltoall.h"
#include "bench/simulator/call.h"
#include "bench/simulator/checker.h"
#include "bench/simulator/exchange.h"

namespace roundel::simulator {
namespace {

constexpr std::array kOperations{Operation::kAllreduce, Operation::kReducescatter, Operation::kAllgather,
                                 Operation::kBroadcast, Operation::kAlltoall};

void check_calls(const std::vector<int>& sizes, const std::vector<Call>& calls) {
  const Layout layout = layout_of(sizes);
  Planner planner(layout);
  Checker checker(layout);
  for (const Call& call : calls) {
    for (const Stage& stage : stages_of(layout, planner, call)) {
      CAPTURE(layout.hosts(), layout.size(), call.operation, call.bytes, call.in_order, stage.plan);
      if (stage.contract) checker.check(stage.schedules, stage.contract());
    }
  }
}

TEST_CASE("what the planner picks for small layouts is right at every size", "[schedules]") {
  std::vector<Call> calls;
  for (size_t bytes = 2; bytes < 200'000'000; bytes = bytes * 13 + 2) {
    for (const Operation operation : kOperations) calls.push_back({operation, bytes, DataType::kBfloat16});
    if (bytes < 20'000'000) calls.push_back({Operation::kAllreduce, bytes, DataType::kFloat16, true});
    if (bytes < 20'000'000) calls.push_back({Operation::kReducescatter, bytes, DataType::kFloat64, true});
  }
  for (const std::vector<int>& sizes : {{1, 1},
                                        {2, 2},
                                        {3, 1},
                                        {1, 3},
                                        {32, 17},
                                        {4, 2, 3},
                                        std::vector(6, 4),
                                        std::vector(16, 1),
                                        std::vector(17, 1)})
    check_calls(sizes, calls);
}

TEST_CASE("the results are right on 1,024 hosts of 8 ranks", "[schedules]") {
  check_calls(std::vector(1024, 8), {{Operation::kAllreduce, 8},
                                     {Operation::kAllreduce, 1'000'002, DataType::kBfloat16},
                                     {Operation::kBroadcast, 100'001}});
}

TEST_CASE("the results are right on a prime number of hosts near 1,000", "[schedules]") {
  const std::vector sizes(1021, 1);
  check_calls(sizes, {{Operation::kAllreduce, 8},
                      {Operation::kAllreduce, 1'000'002, DataType::kFloat16},
                      {Operation::kAllreduce, 8, DataType::kFloat32, true},
                      {Operation::kReducescatter, 100'000},
                      {Operation::kAllgather, 100'000},
                      {Operation::kBroadcast, 1'000'001}});

  const Layout layout = layout_of(sizes);
  Planner planner(layout);
  Checker(layout).check([&](int member) { return planner.broadcast(member, 100'000, 700); },
                        broadcast_contract(100'000, 700, true));
}

TEST_CASE("an alltoall is right where ranks are too many to link in pairs", "[schedules]") {
  check_calls(std::vector(33, 8), {{Operation::kAlltoall, 8}, {Operation::kAlltoall, 2'000'000}});
  std::vector sizes(131, 1);
  sizes[5] = 3;
  check_calls(sizes, {{Operation::kAlltoall, 8}, {Operation::kAlltoall, 2'000'000}});
}

/// Calls visit(schedule) with one member's schedule of each kind for so many bytes, but for alltoall.
template <class Visit>
void for_each_schedule(const Layout& layout, Planner& planner, int member, size_t bytes, Visit visit) {
  constexpr Reduction kHalves{DataType::kFloat16, DataType::kFloat16};
  constexpr Reduction kDoubles{DataType::kFloat64, DataType::kFloat64};
  const auto split = [&](size_t count, bool is_equal) {
    std::vector<size_t> offsets(layout.size() + 1, count);
    offsets[0] = 0;
    for (size_t each = 1; is_equal && each < offsets.size(); ++each)
      offsets[each] = each * count / layout.size();
    return offsets;
  };
  for (const bool in_order : {false, true}) {
    visit(*planner.allreduce(member, kHalves, bytes / 2, in_order));
    visit(*planner.allreduce(member, kDoubles, bytes / 8, in_order));
  }
  for (const bool is_equal : {false, true}) {
    visit(*planner.reducescatter(member, kHalves, split(bytes / 2, is_equal), false));
    visit(*planner.allgather(member, split(bytes, is_equal)));
  }
  for (const int root : {0, layout.size() - 1}) visit(*planner.broadcast(member, bytes, root));
}

TEST_CASE("the planner has a plan within its memory and links, up to 64 GiB and 10,000 hosts",
          "[schedules]") {
  const auto [hosts, ranks, most_links] = GENERATE(table<int, int, size_t>({{2, 1, 1},
                                                                            {3, 256, 2},
                                                                            {16, 8, 120},
                                                                            {128, 8, 127},
                                                                            {1021, 1, 256},
                                                                            {1024, 8, 256},
                                                                            {10'000, 2, 512}}));
  const Layout layout = layout_of(std::vector(hosts, ranks));
  Planner planner(layout);
  const int member = layout.leader(hosts / 3);
  std::set<int> links;
  size_t most_private = 0;
  size_t most_shared = 0;
  const auto note = [&](const Schedule& schedule) {
    for (const int peer : schedule.peers()) links.insert(peer);
    const Pipeline& pipeline = schedule.pipeline();
    REQUIRE(slots_of(pipeline) <= Pipeline::kLargestWindow);
    most_private = std::max(most_private, slots_of(pipeline) * round_up(pipeline.private_bytes, kCacheLine));
    most_shared = std::max(most_shared, slots_of(pipeline) * round_up(pipeline.shared_bytes, kCacheLine));
  };
  note(
      *gathering_exchange(layout, planner.exchange_rounds(), std::vector<size_t>(layout.size() + 1))(member));
  for (size_t bytes = 8; bytes < size_t{128} << 30; bytes = bytes * 5 + 8)
    for_each_schedule(layout, planner, member, bytes, note);

  const std::vector<uint64_t> lengths(2 * ranks * layout.size());
  const std::vector<Pair> pairs(layout.size());
  for (const size_t longest : {1, 1000, 1'000'000'000}) {
    for (const int root : {kNoRoot, member}) {
      const AlltoallPlan plan = planner.plan_alltoall(longest, root);
      if (plan.hops == 0) note(*pairwise({layout, member}, plan, pairs, root));
      if (plan.hops != 0) note(*BetweenHosts({layout, member}, plan, pairs, lengths).transfer());
    }
  }
  CAPTURE(hosts, ranks);
  CHECK(links.size() <= most_links);
  CHECK(most_private <= size_t{17} << 20);
  CHECK(most_shared <= Pipeline::shared_limit(layout));
}

TEST_CASE("broadcasts from ever more roots need no more links on many hosts", "[schedules]") {
  const Layout layout = layout_of(std::vector(129, 1));
  Planner planner(layout);
  std::set<LinkSet> sets;
  for (int root = 1; root < layout.size(); ++root)
    sets.insert(planner.broadcast(0, 1 << 20, root)->link_set());
  CHECK(sets.size() == 1);
}

}  // namespace
}  // namespace roundel::simulator
