#pragma once

#include <optional>
#include <string>

#include "bench/simulator/call.h"
#include "bench/simulator/timing.h"

namespace roundel::simulator {

/// The usual bound from latency and bandwidth, for H hosts and a tensor of n bytes: ceil(log2 H) times the
/// one-way time of a short message, plus the time of the bytes that must leave a host on its link. Those are
/// 2 (H-1)/H n for allreduce, (H-1)/H n for reducescatter and allgather, n for broadcast, and (H-1)/H n for
/// each of the host's ranks in an alltoall. Its first term supposes that a host has one message in flight at
/// a time, so a round with many partners can beat it.
[[nodiscard]] double bound(const Cluster& cluster, const Layout& layout, const Call& call);

struct Prediction {
  std::string plan;
  double seconds = 0;
  bool is_one_host = false;      ///< See Scope.
  bool is_extrapolated = false;  ///< From the time that a slab adds in the steady state.
};

/// Predicts a call's time from a common start until the last member has its result.
class Predictor {
 public:
  static constexpr size_t kUsualEffort = 1'000'000;

  /// A stage with many more steps than `effort` is simulated only in part.
  Predictor(const Cluster& cluster, const Layout& layout, size_t effort = kUsualEffort)
      : cluster_(cluster), layout_(layout), planner_(layout), effort_(effort) {}

  [[nodiscard]] Prediction predict(const Call& call);

 private:
  void add(const Stage& stage, Prediction& prediction);

  Cluster cluster_;
  const Layout& layout_;
  Planner planner_;
  size_t effort_;
  std::optional<double> check_;
};

}  // namespace roundel::simulator
