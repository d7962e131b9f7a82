#include "collectives/schedules/planner.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <optional>
#include <utility>

#include "collectives/schedules/chain.h"

namespace roundel::collectives::schedules {
namespace {

constexpr int kMostRails = 16;
constexpr int kLargestRadix = 16;
// No algorithm needs more links than this on one member, which keeps a worker within the usual 1,024
// descriptors. Bruck's alltoall alone passes it, from 1,089 hosts.
constexpr int kMostLinks = 128;
constexpr int kWindow = 4;
// Where the stages within a host have many short hops between them, four slabs leave the link idle.
constexpr int kDeepWindow = 6;
constexpr size_t kMostWindowBytes = size_t{16} << 20;
// It is still in the core's cache when it is added up or sent on, and is four whole writes to a socket.
constexpr size_t kLongestMessage = size_t{488} << 10;
constexpr size_t kLongestSlab = 32 * kLongestMessage;
constexpr size_t kShortestSlab = size_t{8} << 10;
constexpr size_t kMostPlans = 1024;
// The ring keeps to neighbours and gives each host one sender, which networks reward in ways that the model
// lacks.
constexpr double kRingsAllowance = 0.97;
// An inline payload saves hops, which cost more on a network with jitter or a longer delay than in the model.
// It is for hosts of one rank, which lose no rails by it.
constexpr double kInlineAllowance = 0.87;

template <class Plan>
class Cheapest {
 public:
  void consider(const Plan& plan, double seconds) {
    if (seconds >= seconds_) return;
    seconds_ = seconds;
    plan_ = plan;
  }

  [[nodiscard]] const Plan& plan() const { return plan_.value(); }

 private:
  std::optional<Plan> plan_;
  double seconds_ = std::numeric_limits<double>::infinity();
};

int rounds_for(int hosts, int radix) {
  int rounds = 1;
  while (radix_for(hosts, rounds) > radix) ++rounds;
  return rounds;
}

int widening_of(const Reduction& reduction) {
  return static_cast<int>(size_of(working_type(reduction.input)) / size_of(reduction.input));
}

}  // namespace

Workload allreduce_work(const Layout& layout, const Reduction& reduction, size_t count) {
  const size_t bytes = count * size_of(reduction.input);
  return {bytes, divide_up(bytes, layout.hosts()), widening_of(reduction), true, true};
}

Workload reducescatter_work(const Layout& layout, const Reduction& reduction,
                            std::span<const size_t> offsets) {
  const size_t size = size_of(reduction.input);
  return {offsets.back() * size, longest_gap(host_offsets(layout, offsets)) * size, widening_of(reduction),
          true, false};
}

Workload allgather_work(const Layout& layout, std::span<const size_t> offsets) {
  return {offsets.back(), longest_gap(host_offsets(layout, offsets)), 1, false, true};
}

Planner::Planner(const Layout& layout, const Machine& machine)
    : layout_(layout), machine_(machine), most_rails_(kMostRails) {
  const int hosts = layout.hosts();
  for (int host = 0; host < hosts; ++host) most_rails_ = std::min(most_rails_, layout.host_size(host));

  Cheapest<int> exchange;
  for (int rounds = rounds_for(hosts, kLargestRadix); rounds <= rounds_for(hosts, 2); ++rounds)
    exchange.consider(rounds, estimate_exchange(machine, layout, rounds, 0));
  exchange_rounds_ = exchange.plan();

  // Few patterns, since each has links of its own.
  for (int radix = kLargestRadix, before = 0; radix >= 2; radix /= 2) {
    const int rounds = rounds_for(hosts, radix);
    if (std::exchange(before, rounds) == rounds) continue;
    const std::optional<Pattern> doubling = Pattern::doubling(hosts, rounds);
    const bool is_balanced = doubling && doubling->fan_out(rounds - 1) < 2 * radix_for(hosts, rounds);
    patterns_.push_back(is_balanced ? *doubling : Pattern::bruck(hosts, rounds));
  }
  if (hosts > 2) patterns_.push_back(Pattern::ring(hosts));
}

size_t Planner::inline_limit() {
  // Every member of a host has mailboxes of this size, and the first reads them all.
  size_t bytes = std::max<size_t>(std::bit_floor((size_t{256} << 10) / layout_.largest_host()), 1 << 10);
  const double check = estimate_exchange(machine_, layout_, exchange_rounds_, 0);
  const double weight = layout_.largest_host() == 1 ? kInlineAllowance : 1;
  for (; bytes > 1 << 10; bytes /= 2) {
    const Workload work{bytes, divide_up(bytes, layout_.hosts()), 1, true, true};
    const double apart = check + estimate(machine_, layout_, work, plan(work)).seconds;
    if (weight * estimate_exchange(machine_, layout_, exchange_rounds_, bytes) <= apart) break;
  }
  return bytes;
}

template <class Consider>
void Planner::for_each_cut(size_t bytes, int window, Consider consider) const {
  for (size_t slab = kLongestSlab, before = 0; slab >= kShortestSlab; slab /= 2) {
    const size_t slabs = std::max<size_t>(divide_up(bytes, slab), 1);
    if (std::exchange(before, slabs) == slabs) continue;
    const int under_way = static_cast<int>(std::min<size_t>(slabs, window));
    consider(Cut{slabs, 1, under_way});
    if (most_rails_ > 1) consider(Cut{slabs, most_rails_, under_way});
  }
}

// A tiling rounds its pieces up: by a 64th if they are long, and otherwise to whole elements.
bool Planner::fits(const Estimate& estimate, const Cut& cut) const {
  const size_t locals = layout_.largest_host();
  const size_t rounding = (locals + 1) * cut.rails * (layout_.hosts() * sizeof(double) + kCacheLine);
  const size_t shared = locals == 1 ? 0 : estimate.shared_bytes + estimate.shared_bytes / 64 + rounding;
  return estimate.private_bytes * cut.window <= kMostWindowBytes &&
         shared * cut.window <= Pipeline::shared_limit(layout_);
}

bool Planner::can_add_directly() const {
  return layout_.largest_host() == 1 && layout_.hosts() <= kLargestRadix;
}

const PatternPlan& Planner::plan(const Workload& work, bool in_order) {
  if (const auto found = plans_.find({work, in_order}); found != plans_.end()) return found->second;
  const bool is_allreduce = work.reduces && work.gathers;
  // Two hosts have little latency to hide, and their stages run faster on slabs that stay in the cores'
  // caches.
  const bool keeps_to_cache =
      layout_.largest_host() > 1 && layout_.hosts() == 2 && work.bytes > 4 * kLongestMessage;
  Cheapest<PatternPlan> cheapest;
  for (const Pattern& pattern : std::span(patterns_).first(in_order ? 1 : patterns_.size())) {
    const bool can_swap = is_allreduce && pattern.kind() == LinkSet::Kind::kDoubling;
    const double weight = pattern.kind() == LinkSet::Kind::kRing ? kRingsAllowance : 1;
    const int window = layout_.largest_host() > 1 && layout_.hosts() > 2 ? kDeepWindow : kWindow;
    // A pattern of several rounds has one long message, and otherwise short ones.
    const bool halves = pattern.kind() != LinkSet::Kind::kRing && pattern.rounds() > 1;
    const size_t longest = keeps_to_cache ? kLongestMessage / 4 : kLongestMessage * (halves ? 2 : 1);
    PatternPlan plan{is_allreduce ? pattern.nearest_first() : pattern};
    for (; plan.swapped_rounds <= (can_swap ? pattern.rounds() : 0); ++plan.swapped_rounds) {
      for_each_cut(work.bytes, window, [&](const Cut& cut) {
        // Several slabs hide the latency that swapping saves, and leave its extra additions.
        if (cut.slabs > 1 && plan.swapped_rounds == pattern.rounds()) return;
        plan.cut = cut;
        const Estimate cost = estimate(machine_, layout_, work, plan);
        if (cost.longest_message <= longest && fits(cost, cut))
          cheapest.consider(plan, weight * cost.seconds);
      });
    }
  }
  if (plans_.size() == kMostPlans) plans_.clear();
  return plans_.emplace(std::pair(work, in_order), cheapest.plan()).first->second;
}

const TreePlan& Planner::plan_broadcast(size_t bytes) {
  if (const auto found = broadcasts_.find(bytes); found != broadcasts_.end()) return found->second;
  Cheapest<TreePlan> cheapest;
  for (int most = 1; most <= kLargestRadix; most *= 2) {
    const int degree = std::min(most, layout_.hosts() - 1);
    // A host is high in one tree and low in the others, so it needs a slab under way for each round.
    const int window = degree == 1 ? kWindow : tree_depth(layout_.hosts(), degree) + 3;
    for_each_cut(bytes, window, [&](const Cut& cut) {
      const Estimate cost = estimate_broadcast(machine_, layout_, bytes, {degree, cut});
      const bool is_small =
          cost.longest_message <= kLongestMessage && cost.shared_bytes * cut.window <= kMostWindowBytes;
      if (is_small && fits(cost, cut)) cheapest.consider({degree, cut}, cost.seconds);
    });
  }
  if (broadcasts_.size() == kMostPlans) broadcasts_.clear();
  return broadcasts_.emplace(bytes, cheapest.plan()).first->second;
}

AlltoallPlan Planner::plan_alltoall(size_t longest, int root) const {
  const size_t others = layout_.size() - 1;
  const size_t together = std::clamp<size_t>(4 * kLongestMessage / std::max<size_t>(longest, 1), 1, others);
  const AlltoallPlan pairwise{0, {divide_up(others, together), 1, 2}, together};
  const bool has_few = others <= kMostLinks;
  if (has_few && (root != kNoRoot || layout_.size() == 2)) return pairwise;

  Cheapest<AlltoallPlan> cheapest;
  if (has_few) cheapest.consider(pairwise, estimate_alltoall(machine_, layout_, longest, pairwise));
  const size_t locals = layout_.largest_host();
  const size_t stream = std::max<size_t>(longest * locals * (root == kNoRoot ? locals : 1), 1);
  const size_t room =
      std::min(Pipeline::shared_limit(layout_), locals * kMostWindowBytes) / 2 / kWindow / layout_.hosts();
  for (int hops = layout_.hosts() <= kMostLinks * most_rails_ ? 1 : 2; hops <= 2; ++hops) {
    const size_t piece = std::min({stream, kLongestMessage, room / kCacheLine * kCacheLine});
    const AlltoallPlan plan{hops, {divide_up(stream, piece), most_rails_, kWindow}, piece};
    cheapest.consider(plan, estimate_alltoall(machine_, layout_, longest, plan));
  }
  return cheapest.plan();
}

// A slab is under way in each round, and all of them share the memory.
Cut Planner::plan_chain(const Reduction& reduction, size_t count) const {
  const size_t window = std::min(2 * layout_.hosts() + 1, Pipeline::kLargestWindow);
  const size_t room = Pipeline::shared_limit(layout_) / 2 / (layout_.largest_host() + 1) / window;
  const size_t bytes = count * size_of(working_type(reduction.input));
  const int rails = bytes >= kLongestMessage ? most_rails_ : 1;
  const size_t slabs = std::max<size_t>(divide_up(bytes, std::min(room, kLongestMessage)), 1);
  return {slabs, rails, static_cast<int>(std::min(window, slabs))};
}

std::unique_ptr<Schedule> Planner::allreduce(int member, const Reduction& reduction, size_t count,
                                             bool in_order) {
  if (in_order && !can_add_directly())
    return chain({layout_, member}, plan_chain(reduction, count), reduction, count, {0, count});
  return schedules::allreduce({layout_, member}, plan(allreduce_work(layout_, reduction, count), in_order),
                              reduction, count);
}

std::unique_ptr<Schedule> Planner::reducescatter(int member, const Reduction& reduction,
                                                 std::span<const size_t> offsets, bool in_order) {
  if (in_order && !can_add_directly()) {
    return chain({layout_, member}, plan_chain(reduction, offsets.back()), reduction, offsets.back(),
                 between(offsets, member, member + 1));
  }
  const PatternPlan& chosen = plan(reducescatter_work(layout_, reduction, offsets), in_order);
  return schedules::reducescatter({layout_, member}, chosen, reduction, offsets);
}

std::unique_ptr<Schedule> Planner::allgather(int member, std::span<const size_t> offsets) {
  return schedules::allgather({layout_, member}, plan(allgather_work(layout_, offsets)), offsets);
}

// Each root's trees have links of their own. Where those could grow too many, other roots than the usual one
// take an allgather of a single block, which is one tree on links that all roots share.
std::unique_ptr<Schedule> Planner::broadcast(int member, size_t bytes, int root) {
  if (layout_.hosts() <= kMostLinks || layout_.host_of(root) == 0)
    return schedules::broadcast({layout_, member}, plan_broadcast(bytes), bytes, root);
  std::vector<size_t> offsets(layout_.size() + 1);
  std::fill(offsets.begin() + root + 1, offsets.end(), bytes);
  return allgather(member, offsets);
}

}  // namespace roundel::collectives::schedules
