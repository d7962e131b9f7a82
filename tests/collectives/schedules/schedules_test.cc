// Every schedule, with plans that the planner would not pick too, checked symbolically.
#include <catch2/catch.hpp>

#include "bench/simulator/alltoall.h"
#include "bench/simulator/call.h"
#include "bench/simulator/checker.h"
#include "bench/simulator/exchange.h"
#include "collectives/schedules/chain.h"
#include "common/concat.h"

namespace roundel::simulator {
namespace {

const std::vector<std::vector<int>> kSmallLayouts{{1, 1},
                                                  {1, 1, 1},
                                                  {2, 2},
                                                  {3, 1},
                                                  {1, 4, 2},
                                                  {3, 3, 3, 3},
                                                  {2, 3, 2, 5, 2},
                                                  std::vector(6, 2),
                                                  std::vector(7, 1),
                                                  std::vector(8, 1),
                                                  std::vector(12, 1),
                                                  std::vector(13, 2),
                                                  std::vector(17, 1)};

constexpr Reduction kPlainSum{DataType::kFloat32, DataType::kFloat32};
constexpr Reduction kScaledHalves{DataType::kBfloat16, DataType::kBfloat16, Operator::kSum, 3, 0.5, 4};
constexpr std::array kReductions{kPlainSum, kScaledHalves, Reduction{DataType::kFloat16, DataType::kFloat16},
                                 Reduction{DataType::kFloat64, DataType::kFloat64, Operator::kSum, 3, 0.5}};

/// Runs body(layout, checker, cut) on each small layout, cut in each way.
template <class Body>
void for_each_layout_and_cut(Body body) {
  for (const std::vector<int>& sizes : kSmallLayouts) {
    const Layout layout = layout_of(sizes);
    const int rails = std::ranges::min(sizes);
    Checker checker(layout);
    for (const Cut cut : {Cut{1, rails, 1}, Cut{2, 1, 1}, Cut{3, rails, 4}, Cut{5, std::min(rails, 2), 2}}) {
      CAPTURE(sizes, cut.slabs, cut.rails, cut.window);
      body(layout, checker, cut);
    }
  }
}

std::vector<Pattern> every_pattern(int hosts) {
  std::vector<Pattern> patterns{Pattern::ring(hosts)};
  for (int rounds = 1; 1 << (rounds - 1) < hosts; ++rounds) {
    patterns.push_back(Pattern::bruck(hosts, rounds));
    if (const std::optional<Pattern> doubling = Pattern::doubling(hosts, rounds))
      patterns.push_back(*doubling);
  }
  return patterns;
}

/// Equal parts, uneven ones of which some are empty, and all for the last member or one in the middle.
std::vector<std::vector<size_t>> every_split(const Layout& layout) {
  std::vector all(4, std::vector<size_t>{0});
  for (int member = 0; member < layout.size(); ++member) {
    const std::array<size_t, 4> parts{10, member * member * 7U % 5 * 3, member + 1 == layout.size() ? 3U : 0,
                                      member == layout.size() / 2 ? 70'001U : 0};
    for (size_t way = 0; way < all.size(); ++way) all[way].push_back(all[way].back() + parts[way]);
  }
  return all;
}

TEST_CASE("allreduce is right with every pattern, cut and number of swapped rounds", "[schedules]") {
  size_t turn = 0;
  for_each_layout_and_cut([&](const Layout& layout, Checker& checker, const Cut& cut) {
    for (const Pattern& pattern : every_pattern(layout.hosts())) {
      const bool can_swap = pattern.kind() == LinkSet::Kind::kDoubling;
      for (int swapped = 0; swapped <= (can_swap ? pattern.rounds() : 0); ++swapped) {
        for (const size_t count : {1, 37, 1'000'003}) {
          const Reduction& reduction = kReductions[++turn % kReductions.size()];
          const PatternPlan plan{turn % 5 < 3 ? pattern.nearest_first() : pattern, cut, swapped};
          const bool in_order = can_swap && pattern.rounds() == 1 && layout.largest_host() == 1;
          CAPTURE(pattern.name(), swapped, count, turn);
          checker.check(
              [&](int member) {
                return allreduce({layout, member}, plan, reduction, count);
              },
              allreduce_contract(reduction, count, in_order, turn % 7 < 5));
        }
      }
    }
  });
}

TEST_CASE("reducescatter and allgather are right with every pattern, cut and split", "[schedules]") {
  size_t turn = 0;
  for_each_layout_and_cut([&](const Layout& layout, Checker& checker, const Cut& cut) {
    for (const Pattern& pattern : every_pattern(layout.hosts())) {
      for (const std::vector<size_t>& offsets : every_split(layout)) {
        const Reduction& reduction = kReductions[++turn % 5 % kReductions.size()];
        const PatternPlan plan{pattern, cut};
        CAPTURE(pattern.name(), offsets, turn);
        checker.check(
            [&](int member) {
              return reducescatter({layout, member}, plan, reduction, offsets);
            },
            reducescatter_contract(reduction, offsets, false, turn % 3 != 0));
        checker.check(
            [&](int member) {
              return allgather({layout, member}, plan, offsets);
            },
            allgather_contract(offsets, turn % 3 != 0));
      }
    }
  });
}

TEST_CASE("the chain adds in rank order", "[schedules]") {
  size_t turn = 0;
  for_each_layout_and_cut([&](const Layout& layout, Checker& checker, const Cut& cut) {
    for (const std::vector<size_t>& offsets : every_split(layout)) {
      const Reduction& reduction = kReductions[++turn % 5 % kReductions.size()];
      const size_t count = offsets.back();
      CAPTURE(offsets, turn);
      checker.check(
          [&](int member) {
            return chain({layout, member}, cut, reduction, count, {0, count});
          },
          allreduce_contract(reduction, count, true, turn % 3 != 0));
      checker.check(
          [&](int member) {
            return chain({layout, member}, cut, reduction, count, between(offsets, member, member + 1));
          },
          reducescatter_contract(reduction, offsets, true, true));
    }
  });
}

TEST_CASE("broadcast is right with trees of every degree, from several roots", "[schedules]") {
  size_t turn = 0;
  for_each_layout_and_cut([&](const Layout& layout, Checker& checker, const Cut& cut) {
    for (int degree = 1; degree < layout.hosts(); degree += degree < 5 ? 1 : 5) {
      for (const int root : {0, layout.size() / 2, layout.size() - 1}) {
        const size_t bytes = ++turn % 2 == 0 ? 5 : 1'000'003;
        CAPTURE(degree, root, turn);
        checker.check(
            [&](int member) {
              return broadcast({layout, member}, {degree, cut}, bytes, root);
            },
            broadcast_contract(bytes, root, turn % 5 < 2));
      }
    }
  });
}

TEST_CASE("the three alltoalls are right with skewed lengths, and with a root", "[schedules]") {
  constexpr size_t kLongest = 40;
  for_each_layout_and_cut([&](const Layout& layout, Checker& checker, const Cut& cut) {
    const int root = layout.size() / 2;
    const std::array<std::pair<Lengths, int>, 4> ways{
        {{[](int, int) { return kLongest; }, kNoRoot},
         {[](int from, int to) { return (from * 7 + to * to * 3) % 5 * kLongest / 4; }, kNoRoot},
         {[=](int from, int) { return from == root ? kLongest : 0; }, root},
         {[=](int, int to) { return to == root ? kLongest : 0; }, root}}};
    const size_t locals = layout.largest_host();
    for (int hops = 0; hops <= 2; ++hops) {
      for (const auto& [lengths, own_root] : ways) {
        const size_t whole = hops == 0 ? layout.size() - 1 : kLongest * locals * locals;
        Alltoall all(layout, {hops, cut, divide_up(whole, cut.slabs)}, lengths, own_root);
        CAPTURE(hops, own_root);
        checker.check([&](int member) { return all.transfer(member); }, alltoall_contract(layout, lengths));
      }
    }
  });
}

TEST_CASE("the exchange reaches every host once, in one order, in any number of rounds", "[schedules]") {
  for (int hosts = 2; hosts <= 70; hosts += hosts < 20 ? 1 : 7) {
    const Layout layout = layout_of(std::vector(hosts, hosts % 3 == 0 ? 2 : 1));
    for (int rounds = 1; 1 << (rounds - 1) < hosts; ++rounds) {
      CAPTURE(hosts, rounds);
      Checker checker(layout);
      checker.check(reducing_exchange(layout, rounds, kScaledHalves, 5,
                                      [](int) {
                                        return Slice{0, 5};
                                      }),
                    allreduce_contract(kScaledHalves, 5, rounds == 1 && layout.largest_host() == 1, true));
      const std::vector<size_t> offsets = every_split(layout)[1];
      checker.check(gathering_exchange(layout, rounds, offsets), allgather_contract(offsets, false));
    }
  }
}

TEST_CASE("between hosts of one rank, half types are widened only where they are partial sums",
          "[schedules]") {
  constexpr int kHosts = 16;
  constexpr size_t kCount = 1 << 20;
  const Layout layout = layout_of(std::vector(kHosts, 1));
  const auto blocks_sent = [&](const Pattern& pattern) {
    const PatternPlan plan{pattern};
    const Checker::Usage usage = Checker(layout).check(
        [&](int member) {
          return allreduce({layout, member}, plan, kScaledHalves, kCount);
        },
        allreduce_contract(kScaledHalves, kCount, false, true));
    return usage.sent_bytes / (kCount * size_of(kScaledHalves.input));
  };
  // A block of float32 counts twice. The first hop carries inputs, and the gathering ones carry results.
  CHECK(blocks_sent(*Pattern::doubling(kHosts, 1)) == 15 + 15);
  CHECK(blocks_sent(*Pattern::doubling(kHosts, 2)) == 12 + 2 * 3 + 15);
  CHECK(blocks_sent(Pattern::bruck(kHosts, 4)) == 8 + 2 * 7 + 15);
  CHECK(blocks_sent(Pattern::ring(kHosts)) == 1 + 2 * 14 + 15);
}

}  // namespace
}  // namespace roundel::simulator
