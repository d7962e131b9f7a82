#include <algorithm>

#include "collectives/algorithms/algorithms.h"
#include "collectives/schedules/planner.h"
#include "collectives/shm/reduce.h"

namespace roundel::collectives {
namespace {

/// Whether the group is reproducible, and the usual algorithms could give other bits than ((0 + 1) + 2) + ...
bool needs_order(const Group& group, const Reduction& reduction) {
  const Layout& layout = group.layout();
  if (!group.is_reproducible() || layout.hosts() == 1) return false;
  // The one step between these hosts adds the last member to all the others, and a + b is b + a.
  if (layout.hosts() == 2 && layout.host_size(1) == 1) return false;
  return is_floating(reduction.input) &&
         (reduction.op == Operator::kSum || reduction.op == Operator::kProduct);
}

}  // namespace

InlinePayload inline_reduction(Group& group, const Reduction& reduction, const std::byte* input,
                               std::byte* output, size_t count, std::optional<Slice> kept) {
  // Where a member keeps only its own part, the whole is more than it needs to be sent.
  const size_t limit = kept ? std::min<size_t>(group.inline_limit() / 2, 48 << 10) : group.inline_limit();
  if (count * size_of(reduction.input) > limit) return {};
  if (needs_order(group, reduction) &&
      (group.layout().largest_host() > 1 || group.planner().exchange_rounds() > 1))
    return {};
  return {InlinePayload::Kind::kReduce, input, output, count, reduction, kept.value_or(Slice{0, count})};
}

void allreduce(Group& group, const Reduction& reduction, const std::byte* input, std::byte* output,
               size_t count) {
  if (count == 0) return;
  const Layout& layout = group.layout();
  if (const InlinePayload inlined = inline_reduction(group, reduction, input, output, count);
      inlined.count != 0) {
    group.exchange(0, inlined);
  } else if (layout.hosts() == 1) {
    shm::reduce(group.local(), reduction, input, output, count);
  } else {
    group.run(*group.planner().allreduce(layout.me(), reduction, count, needs_order(group, reduction)), input,
              output);
  }
}

bool reduces_in_parts(const Group& group, size_t bytes) {
  return group.layout().hosts() == 1 && group.layout().size() > 1 && bytes > group.inline_limit();
}

void allreduce_parts(Group& group, const Reduction& reduction, std::span<const Part> parts) {
  shm::reduce_parts(group.local(), reduction, parts);
}

void reducescatter(Group& group, const Reduction& reduction, const std::byte* input, std::byte* output,
                   std::span<const size_t> offsets) {
  if (offsets.back() == 0) return;
  const Layout& layout = group.layout();
  const Slice kept = between(offsets, layout.me(), layout.me() + 1);
  if (const InlinePayload inlined = inline_reduction(group, reduction, input, output, offsets.back(), kept);
      inlined.count != 0) {
    group.exchange(0, inlined);
  } else if (layout.hosts() == 1) {
    shm::reduce_scatter(group.local(), reduction, input, output, offsets);
  } else {
    group.run(*group.planner().reducescatter(layout.me(), reduction, offsets, needs_order(group, reduction)),
              input, output);
  }
}

}  // namespace roundel::collectives
