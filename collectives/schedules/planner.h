#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "collectives/schedules/cost_model.h"

namespace roundel::collectives::schedules {

[[nodiscard]] Workload allreduce_work(const Layout& layout, const Reduction& reduction, size_t count);
[[nodiscard]] Workload reducescatter_work(const Layout& layout, const Reduction& reduction,
                                          std::span<const size_t> offsets);
[[nodiscard]] Workload allgather_work(const Layout& layout, std::span<const size_t> offsets);

/// Picks the plan that the cost model likes best, for a layout of several hosts. That depends on the layout
/// and the sizes alone, so all members pick the same, in every run. `member` is whose schedule is wanted, and
/// the other arguments are as in algorithms.h. One thread at a time.
class Planner {
 public:
  explicit Planner(const Layout& layout, const Machine& machine = {});

  /// Of Group::exchange() between the hosts.
  [[nodiscard]] int exchange_rounds() const { return exchange_rounds_; }
  /// Up to so many bytes, an allreduce is faster inside that exchange than after it.
  [[nodiscard]] size_t inline_limit();

  /// `in_order`: the result must have the bits of ((0 + 1) + 2) + ...
  [[nodiscard]] std::unique_ptr<Schedule> allreduce(int member, const Reduction& reduction, size_t count,
                                                    bool in_order);
  [[nodiscard]] std::unique_ptr<Schedule> reducescatter(int member, const Reduction& reduction,
                                                        std::span<const size_t> offsets, bool in_order);
  [[nodiscard]] std::unique_ptr<Schedule> allgather(int member, std::span<const size_t> offsets);
  [[nodiscard]] std::unique_ptr<Schedule> broadcast(int member, size_t bytes, int root);

  [[nodiscard]] const PatternPlan& plan(const Workload& work, bool in_order = false);
  [[nodiscard]] const TreePlan& plan_broadcast(size_t bytes);
  [[nodiscard]] AlltoallPlan plan_alltoall(size_t longest, int root) const;
  [[nodiscard]] Cut plan_chain(const Reduction& reduction, size_t count) const;
  /// Whether a direct exchange adds the members in order, so that no chain is needed.
  [[nodiscard]] bool can_add_directly() const;

 private:
  /// Calls consider(Cut) for each way of cutting so many bytes.
  template <class Consider>
  void for_each_cut(size_t bytes, int window, Consider consider) const;
  [[nodiscard]] bool fits(const Estimate& estimate, const Cut& cut) const;

  const Layout& layout_;
  Machine machine_;
  int most_rails_;
  int exchange_rounds_ = 1;
  std::vector<Pattern> patterns_;
  std::map<std::pair<Workload, bool>, PatternPlan> plans_;
  std::map<size_t, TreePlan> broadcasts_;
};

}  // namespace roundel::collectives::schedules
