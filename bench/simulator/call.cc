#include "bench/simulator/call.h"

#include <numeric>

#include "bench/simulator/alltoall.h"
#include "bench/simulator/exchange.h"
#include "common/concat.h"

namespace roundel::simulator {
namespace {

std::string describe(const Cut& cut) {
  std::string text = concat(cut.rails, cut.rails == 1 ? " rail" : " rails");
  return cut.slabs == 1 ? text : concat(text, ", ", cut.slabs, " slabs, ", cut.window, " at once");
}

std::string describe(const PatternPlan& plan) {
  const std::string swaps = plan.swapped_rounds == 0 ? "" : concat(" (", plan.swapped_rounds, " swapped)");
  return concat(plan.pattern.name(), swaps, ", ", describe(plan.cut));
}

class Stages {
 public:
  Stages(const Layout& layout, Planner& planner)
      : layout_(layout),
        planner_(planner),
        rounds_(planner.exchange_rounds()),
        limit_(planner.inline_limit()) {}

  [[nodiscard]] std::vector<Stage> of(const Call& call) const {
    if (call.operation == Operation::kAllgather) return allgather(equal_parts(call.bytes));
    if (call.operation == Operation::kBroadcast) return broadcast(call.bytes);
    if (call.operation == Operation::kAlltoall) return alltoall(divide_up(call.bytes, layout_.size()));
    return reduction(call);
  }

 private:
  [[nodiscard]] std::vector<size_t> equal_parts(size_t count) const {
    std::vector<size_t> offsets(layout_.size() + 1);
    for (size_t member = 0; member < offsets.size(); ++member)
      offsets[member] = member * count / layout_.size();
    return offsets;
  }

  [[nodiscard]] Stage inlined(Schedules schedules, std::function<Contract()> contract) const {
    return {Stage::Kind::kInline, concat("inline, ", rounds_, rounds_ == 1 ? " round" : " rounds"),
            std::move(schedules), std::move(contract)};
  }

  [[nodiscard]] Stage check() const {
    return {Stage::Kind::kCheck, "", gathering_exchange(layout_, rounds_, equal_parts(0))};
  }

  [[nodiscard]] std::vector<Stage> reduction(const Call& call) const {
    const Reduction sum{call.type, call.type, Operator::kSum, static_cast<uint32_t>(layout_.size())};
    const size_t count = divide_up(call.bytes, size_of(call.type));
    const bool in_order = call.in_order && (layout_.hosts() > 2 || layout_.host_size(1) > 1);
    const bool scatters = call.operation == Operation::kReducescatter;
    const std::vector<size_t> offsets = equal_parts(count);
    const auto contract = [=] {
      return scatters ? reducescatter_contract(sum, offsets, in_order, false)
                      : allreduce_contract(sum, count, in_order, true);
    };
    if (call.bytes <= (scatters ? std::min<size_t>(limit_ / 2, 48 << 10) : limit_) &&
        (!in_order || (layout_.largest_host() == 1 && rounds_ == 1))) {
      const auto kept = [=](int member) {
        return scatters ? between(offsets, member, member + 1) : Slice{0, count};
      };
      return {inlined(reducing_exchange(layout_, rounds_, sum, count, kept), contract)};
    }
    const Schedules schedules = [=, &planner = planner_](int member) {
      return scatters ? planner.reducescatter(member, sum, offsets, in_order)
                      : planner.allreduce(member, sum, count, in_order);
    };
    if (in_order && !planner_.can_add_directly())
      return {
          check(),
          {Stage::Kind::kRooted, "chain, " + describe(planner_.plan_chain(sum, count)), schedules, contract}};
    const Workload work =
        scatters ? reducescatter_work(layout_, sum, offsets) : allreduce_work(layout_, sum, count);
    return {check(), {Stage::Kind::kSymmetric, describe(planner_.plan(work, in_order)), schedules, contract}};
  }

  /// As Exchange::gather_limit().
  [[nodiscard]] size_t gather_limit() const {
    return (std::max<size_t>(limit_ / sizeof(uint64_t) / layout_.size(), 1) - 1) * sizeof(uint64_t);
  }

  [[nodiscard]] std::vector<Stage> allgather(const std::vector<size_t>& offsets) const {
    const auto contract = [=] { return allgather_contract(offsets, false); };
    if (longest_gap(offsets) <= gather_limit())
      return {inlined(gathering_exchange(layout_, rounds_, offsets), contract)};
    return {check(),
            {Stage::Kind::kSymmetric, describe(planner_.plan(allgather_work(layout_, offsets))),
             [offsets, &planner = planner_](int member) { return planner.allgather(member, offsets); },
             contract}};
  }

  [[nodiscard]] std::vector<Stage> broadcast(size_t bytes) const {
    const auto contract = [=] { return broadcast_contract(bytes, 0, true); };
    std::vector<size_t> offsets(layout_.size() + 1, bytes);
    offsets[0] = 0;
    if (bytes <= limit_) return {inlined(gathering_exchange(layout_, rounds_, offsets), contract)};
    const TreePlan& plan = planner_.plan_broadcast(bytes);
    return {
        check(),
        {Stage::Kind::kRooted, concat("trees of degree ", plan.degree, ", ", describe(plan.cut)),
         [bytes, &planner = planner_](int member) { return planner.broadcast(member, bytes, 0); }, contract}};
  }

  /// Into a buffer of the caller's, for which members first gather two numbers about their splits.
  [[nodiscard]] std::vector<Stage> alltoall(size_t each) const {
    std::vector<Stage> stages = allgather(equal_parts(2 * sizeof(uint64_t) * layout_.size()));
    const AlltoallPlan plan = planner_.plan_alltoall(each, kNoRoot);
    const Lengths lengths = [each](int, int) { return each; };
    const auto all = std::make_shared<Alltoall>(layout_, plan, lengths, kNoRoot);
    if (plan.hops == 2)
      stages.emplace_back(Stage::Kind::kSymmetric, "",
                          [all](int member) { return all->announcement(member); });
    constexpr std::array kNames{"pairs of ranks", "pairs of hosts", "Bruck"};
    stages.emplace_back(
        Stage::Kind::kSymmetric, concat(kNames.at(plan.hops), ", ", describe(plan.cut)),
        [all](int member) { return all->transfer(member); },
        [lengths, &layout = layout_] { return alltoall_contract(layout, lengths); });
    return stages;
  }

  const Layout& layout_;
  Planner& planner_;
  int rounds_;
  size_t limit_;
};

}  // namespace

std::vector<Stage> stages_of(const Layout& layout, Planner& planner, const Call& call) {
  return Stages(layout, planner).of(call);
}

Layout layout_of(std::span<const int> host_sizes) {
  std::vector<int> ranks(std::reduce(host_sizes.begin(), host_sizes.end()));
  std::iota(ranks.begin(), ranks.end(), 0);
  return {std::move(ranks), host_sizes, 0};
}

}  // namespace roundel::simulator
