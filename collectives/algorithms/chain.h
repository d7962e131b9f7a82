#pragma once

#include "collectives/group.h"
#include "collectives/slices.h"

// Reductions across hosts that take the members in order, as those within a host do: ((0 + 1) + 2) + ...
namespace roundel::collectives {

/// Whether the group is reproducible, and the usual algorithms could give other bits than that order does.
[[nodiscard]] bool needs_chain(const Group& group, const Reduction& reduction);

/// Reduces `count` elements, of which `output` gets those in `kept`. It is apart from `input`, or, if all
/// are kept, may be `input`. The group has several hosts.
void chain_reduce(Group& group, const Reduction& reduction, const std::byte* input, size_t count,
                  std::byte* output, Slice kept);

}  // namespace roundel::collectives
