#include "collectives/schedules/cost_model.h"

#include <algorithm>
#include <cmath>

namespace roundel::collectives::schedules {
namespace {

/// What each peer of a hop beyond the first adds to the cost of its bytes. On 16 hosts of one rank, TCP was
/// measured to move a large tensor faster to one peer at a time. Rails keep many connections busy either way,
/// and on many hosts the further hops cost more.
double cost_of_further_peer(const Layout& layout, size_t bytes) {
  return layout.largest_host() == 1 && layout.hosts() <= 32 && bytes >= size_t{3} << 20 ? 0.08 : 0;
}

/// Adds up what one slab costs the busiest host.
class SlabCost {
 public:
  SlabCost(const Machine& machine, int rails) : machine_(machine), rails_(rails) {}

  /// `times` hops, in each of which the host sends `bytes`, and receives as many. Each rail has `messages`.
  /// In a tree it does not do both in the same hop, so a core has only `at_once` of that work to wait for.
  void hops(double times, double messages, double bytes, double at_once = 1) {
    const double overhead = 2 * messages * machine_.overhead;
    const double in_sockets = 2 * bytes / rails_ / machine_.socket_bandwidth;
    const double on_wire = bytes / machine_.bandwidth;
    overhead_ += times * overhead;
    wire_ += times * on_wire;
    core_ += times * in_sockets;
    // The slowest of the link, the sender's writes, and a core that writes all before it reads.
    const double one_way = machine_.latency + 2 * machine_.overhead;
    latency_ += times * std::max({one_way + std::max(on_wire, at_once * in_sockets),
                                  one_way + (messages - 1) * machine_.overhead + in_sockets / 2,
                                  at_once * (overhead + in_sockets)});
  }

  void copies(double bytes) {
    core_ += bytes / machine_.copy_bandwidth;
    latency_ += bytes / machine_.copy_bandwidth;
  }

  /// For hops that follow one another on different hosts: each host has only this share of their work.
  void spread(double share) {
    overhead_ *= share;
    wire_ *= share;
    core_ *= share;
  }

  /// For rounds that differ. With fewer slabs under way than rounds, a tick of the RoundOrder has only some
  /// of them, so the link and the cores partly take turns.
  void take_turns(int rounds, const Cut& cut) {
    if (cut.slabs <= static_cast<size_t>(cut.window)) return;
    overhead_ += std::min(wire_, core_) / 2 * (1 - 1.0 / static_cast<double>(divide_up(rounds, cut.window)));
  }

  /// The first slab takes its latency, and each further one the time of the slowest stage. The overhead does
  /// not count as hidden behind the wire, which keeps slabs long enough for networks that are faster.
  [[nodiscard]] double of_all(const Cut& cut, double slabs_under_way) const {
    const double for_a_slot = cut.slabs > static_cast<size_t>(cut.window) ? latency_ / slabs_under_way : 0;
    const double period = std::max(std::max(wire_, core_) + overhead_, for_a_slot);
    return latency_ + static_cast<double>(cut.slabs - 1) * period;
  }

 private:
  const Machine& machine_;
  int rails_;
  double latency_ = 0;
  double wire_ = 0;
  double core_ = 0;
  double overhead_ = 0;
};

}  // namespace

Estimate estimate(const Machine& machine, const Layout& layout, const Workload& work,
                  const PatternPlan& plan) {
  const auto& [pattern, cut, swapped] = plan;
  const double slab = std::ceil(static_cast<double>(work.bytes) / cut.slabs);
  const double block = static_cast<double>(work.longest) / cut.slabs;
  const double locals = layout.largest_host();
  const bool is_ring = pattern.kind() == LinkSet::Kind::kRing;
  const double further_peer = cost_of_further_peer(layout, work.bytes);
  SlabCost cost(machine, cut.rails);
  double longest = 0;
  double landing = 0;
  // All of the ring's rounds are alike.
  const double times = is_ring ? pattern.rounds() : 1;
  for (int round = 0; round < (is_ring ? 1 : pattern.rounds()); ++round) {
    const int messages = pattern.fan_out(round);
    const double message = std::min(slab, block * pattern.held(0, std::max(round, swapped)).count);
    const double last =
        round < swapped ? message : std::min(slab, block * pattern.sent(0, round, messages - 1).blocks.count);
    const double bytes = message * (messages - 1) + last;
    const double charged = bytes * (1 + further_peer * (messages - 1));
    longest = std::max(longest, message);
    if (work.gathers && round >= swapped) cost.hops(times, messages, charged);
    if (!work.reduces) continue;
    const int widening = locals == 1 && round + 1 == pattern.rounds() ? 1 : work.widening;
    cost.hops(times, messages, charged * widening);
    cost.copies(times * (bytes + message) * widening / cut.rails);
    landing = std::max(landing, message * messages * widening);
  }
  // On the ring, no block passes a host twice.
  const double share = is_ring ? std::min(1.0, slab / (block * times)) : 1;
  cost.spread(share);
  if (locals > 1 && work.reduces) cost.copies(slab + slab * locals / cut.rails);
  if (locals > 1) cost.copies(work.gathers ? slab : block);
  const int hops = pattern.rounds() * (work.reduces && work.gathers ? 2 : 1) - swapped;
  if (locals > 1 && layout.hosts() > 2 && !is_ring) cost.take_turns(hops + 3, cut);

  const auto bytes = [](double value) { return static_cast<size_t>(value); };
  return {cost.of_all(cut, cut.window / share), bytes(longest / cut.rails),
          work.reduces ? bytes((slab * work.widening + landing) / cut.rails) : 0,
          locals > 1 ? bytes(slab * (work.reduces ? locals + 1 : 1)) : 0};
}

Estimate estimate_broadcast(const Machine& machine, const Layout& layout, size_t bytes,
                            const TreePlan& plan) {
  const size_t slab = divide_up(bytes, plan.cut.slabs);
  const int depth = tree_depth(layout.hosts(), plan.degree);
  const int others = layout.hosts() - 1;
  // The node that has the last few children of one tree may be the first of the next.
  const bool is_even = plan.degree <= 2 || plan.degree >= others;
  const double load = is_even ? 1 : 1 + static_cast<double>((others - 1) % plan.degree) / plan.degree;
  SlabCost cost(machine, plan.cut.rails);
  cost.hops(depth, plan.degree, slab, 0.5);
  cost.spread(load / depth);
  const bool is_staged = layout.largest_host() > 1;
  if (is_staged) cost.copies(2.0 * slab);
  return {cost.of_all(plan.cut, plan.degree == 1 ? depth : std::min(depth, plan.cut.window)),
          slab / plan.cut.rails / plan.degree, 0, is_staged ? slab : 0};
}

double estimate_alltoall(const Machine& machine, const Layout& layout, size_t longest,
                         const AlltoallPlan& plan) {
  const double locals = layout.largest_host();
  const double bytes = locals * (layout.size() - locals) * longest;
  if (plan.hops == 0) {
    SlabCost cost(machine, layout.largest_host());
    cost.hops(1, layout.size() - locals, bytes);
    return cost.of_all({}, 1);
  }
  SlabCost cost(machine, plan.cut.rails);
  const double messages =
      plan.hops == 1 ? std::ceil((layout.hosts() - 1.0) / plan.cut.rails) : radix_for(layout.hosts(), 2) - 1;
  cost.hops(plan.hops, messages, bytes / plan.cut.slabs);
  cost.copies(2 * bytes / plan.cut.slabs / locals);
  SlabCost announcement(machine, plan.cut.rails);
  announcement.hops(plan.hops - 1, messages, layout.hosts() * sizeof(uint64_t) * plan.cut.rails);
  return announcement.of_all({}, 1) + cost.of_all(plan.cut, plan.cut.window);
}

double estimate_exchange(const Machine& machine, const Layout& layout, int rounds, size_t bytes) {
  SlabCost cost(machine, 1);
  for (const ExchangeRound& round : exchange_rounds(layout.hosts(), layout.hosts() - 1, rounds)) {
    const double messages = static_cast<double>(round.sources.size()) - 1;
    cost.hops(1, messages, messages * bytes);
    cost.copies((messages + 1) * bytes);
  }
  if (layout.largest_host() > 1) cost.copies((layout.largest_host() + 3.0) * bytes);
  return cost.of_all({}, 1);
}

}  // namespace roundel::collectives::schedules
