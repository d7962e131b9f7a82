#include "bench/simulator/prediction.h"

#include <bit>

#include "bench/simulator/exchange.h"

namespace roundel::simulator {

double bound(const Cluster& cluster, const Layout& layout, const Call& call) {
  const double others = 1 - 1.0 / layout.hosts();
  double share = others;
  if (call.operation == Operation::kAllreduce) share = 2 * others;
  if (call.operation == Operation::kBroadcast) share = 1;
  if (call.operation == Operation::kAlltoall)
    share = layout.largest_host() * (1 - static_cast<double>(layout.largest_host()) / layout.size());
  const auto hops = static_cast<double>(std::bit_width(static_cast<unsigned>(layout.hosts() - 1)));
  return hops * cluster.one_way() + share * static_cast<double>(call.bytes) / cluster.bandwidth;
}

Prediction Predictor::predict(const Call& call) {
  Prediction prediction;
  for (const Stage& stage : stages_of(layout_, planner_, call)) {
    add(stage, prediction);
    prediction.plan = stage.plan;
  }
  return prediction;
}

void Predictor::add(const Stage& stage, Prediction& prediction) {
  if (stage.kind == Stage::Kind::kCheck || stage.kind == Stage::Kind::kInline) {
    const auto run = [&] { return simulate(cluster_, layout_, stage.schedules, {}, kExchangeHeader); };
    if (stage.kind == Stage::Kind::kCheck && !check_) check_ = run();
    prediction.seconds += stage.kind == Stage::Kind::kCheck ? *check_ : run();
    return;
  }
  const Pipeline pipeline = stage.schedules(0)->pipeline();
  const size_t on_host = effort_of_slab(layout_, stage.schedules);
  const bool hosts_do_alike = stage.kind == Stage::Kind::kSymmetric && cluster_.cores == 0 &&
                              layout_.size() == layout_.hosts() * layout_.largest_host();
  // After so many slabs, the pipeline is in its steady state.
  const size_t few = round_up(std::max(4 * pipeline.window, 2 * pipeline.rounds), pipeline.window);
  const bool is_one_host =
      hosts_do_alike && on_host * layout_.hosts() * std::min(pipeline.slabs, 3 * few) > effort_;
  const auto run = [&](size_t slabs) {
    return simulate(cluster_, layout_, stage.schedules, {slabs, is_one_host});
  };
  prediction.is_one_host = prediction.is_one_host || is_one_host;
  const size_t affordable = std::max(effort_ / on_host / (is_one_host ? 1 : layout_.hosts()), 3 * few);
  if (pipeline.slabs <= affordable) {
    prediction.seconds += run(0);
    return;
  }
  const size_t first = affordable / 3 / pipeline.window * pipeline.window;
  const double after_first = run(first);
  const double each = (run(2 * first) - after_first) / static_cast<double>(first);
  prediction.seconds += after_first + each * static_cast<double>(pipeline.slabs - first);
  prediction.is_extrapolated = true;
}

}  // namespace roundel::simulator
