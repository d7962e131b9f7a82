// These times are computed, not measured.
#include "bench/simulator/prediction.h"

#include <catch2/catch.hpp>

namespace roundel::simulator {
namespace {

// In round numbers: 1,000 bytes take 100 s on a link, 10 s in a socket and 1 s in a copy.
constexpr Cluster kRoundNumbers{.latency = 5000,
                                .bandwidth = 10,
                                .overhead = 3,
                                .socket_bandwidth = 100,
                                .copy_bandwidth = 1000,
                                .barrier = 0.5};

double time_of_broadcast(const Cluster& cluster, const std::vector<int>& hosts, const Cut& cut,
                         size_t bytes) {
  const Layout layout = layout_of(hosts);
  return simulate(cluster, layout, [&](int member) {
    return broadcast({layout, member}, {1, cut}, bytes, 0);
  });
}

TEST_CASE("simulated times are those worked out by hand", "[schedules]") {
  const double hop = 13 + 5000 + 100 + 13;
  CHECK(time_of_broadcast(kRoundNumbers, {1, 1}, {}, 1000) == Approx(hop));
  CHECK(time_of_broadcast(kRoundNumbers, {1, 1, 1, 1}, {}, 1000) == Approx(3 * hop));
  // Further slabs add only the time of the slowest stage, which is the link.
  CHECK(time_of_broadcast(kRoundNumbers, {1, 1}, {3, 1, 3}, 3000) == Approx(hop + 2 * 100));
  // Two rails share the link. Before and after come a copy of everything, and a barrier.
  CHECK(time_of_broadcast(kRoundNumbers, {2, 2}, {1, 2, 1}, 2000) == Approx(2.5 + hop + 100 + 2.5));
}

TEST_CASE("simulated hosts can share cores, and senders share their receiver's link", "[schedules]") {
  const Layout layout = layout_of(std::vector(3, 1));
  const auto time_of_gather = [&](const Cluster& cluster) {
    const Lengths lengths = [](int, int to) { return to == 0 ? 1000 : 0; };
    return simulate(cluster, layout, [&](int member) {
      return pairwise({layout, member}, {0, {}, 2}, pairs_of(layout, lengths, member), 0);
    });
  };
  CHECK(time_of_gather(kRoundNumbers) == Approx(13 + 5000 + 2 * 100 + 13));
  Cluster crowded = kRoundNumbers;
  crowded.overhead = 1'000'000;
  CHECK(time_of_gather(crowded) == Approx(3 * 1'000'010 + 5100));
  crowded.cores = 1;
  CHECK(time_of_gather(crowded) == Approx(4 * 1'000'010));
}

TEST_CASE("the bound is from latency and bandwidth alone", "[schedules]") {
  const Layout layout = layout_of(std::vector(5, 2));
  const auto bound_of = [&](Operation operation) { return bound(kRoundNumbers, layout, {operation, 1000}); };
  CHECK(bound_of(Operation::kAllreduce) == Approx(3 * 5006 + 160));
  CHECK(bound_of(Operation::kReducescatter) == Approx(3 * 5006 + 80));
  CHECK(bound_of(Operation::kAllgather) == Approx(3 * 5006 + 80));
  CHECK(bound_of(Operation::kBroadcast) == Approx(3 * 5006 + 100));
  CHECK(bound_of(Operation::kAlltoall) == Approx(3 * 5006 + 160));
}

TEST_CASE("simulating one host, or the first slabs, predicts what simulating all does", "[schedules]") {
  const Layout layout = layout_of(std::vector(GENERATE(16, 19), 4));
  Predictor in_part({}, layout, 1);
  Predictor whole({}, layout, 1'000'000'000);
  for (const Call call : {Call{Operation::kAllreduce, 256 << 10}, Call{Operation::kAllreduce, 256 << 20},
                          Call{Operation::kAllgather, 4 << 20}, Call{Operation::kBroadcast, 512 << 20}}) {
    const Prediction quick = in_part.predict(call);
    CAPTURE(layout.hosts(), quick.plan);
    CHECK((quick.is_one_host || quick.is_extrapolated));
    // One host does not see two senders meet on a receiver's link.
    CHECK(quick.seconds == Approx(whole.predict(call).seconds).epsilon(quick.is_one_host ? 0.08 : 0.03));
  }
}

TEST_CASE("predictions are within 1.5 times the bound at every size", "[schedules]") {
  const Cluster usual;
  const Cluster slow{100e-6, 1.25e9};
  const auto [operation, hosts, ranks, cluster] = GENERATE_COPY(table<Operation, int, int, Cluster>({
      {Operation::kAllreduce, 1024, 8, usual},
      {Operation::kAllreduce, 1024, 8, slow},
      {Operation::kAllreduce, 1000, 8, usual},
      {Operation::kAllreduce, 128, 8, usual},
      {Operation::kAllreduce, 16, 8, usual},
      {Operation::kAllreduce, 1021, 1, slow},
      {Operation::kReducescatter, 128, 8, usual},
      {Operation::kAllgather, 128, 8, usual},
  }));
  const Layout layout = layout_of(std::vector(hosts, ranks));
  Predictor predictor(cluster, layout, 1);
  // Below 8 KiB all take the exchange, whose time grows faster than the bound.
  std::vector<size_t> sizes{8};
  for (size_t bytes = 8 << 10; bytes <= size_t{1} << 30; bytes *= 2)
    sizes.insert(sizes.end(), {bytes, bytes + 4, bytes / 2 * 3});
  for (const size_t bytes : sizes) {
    const Prediction prediction = predictor.predict({operation, bytes});
    CAPTURE(operation, hosts, ranks, cluster.latency, bytes, prediction.plan);
    CHECK(prediction.seconds / bound(cluster, layout, {operation, bytes}) <= 1.5);
  }
}

}  // namespace
}  // namespace roundel::simulator
