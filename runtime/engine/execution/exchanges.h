#pragma once

#include <array>

#include "runtime/engine/execution/batch.h"

// The operations in which each pair of members has bytes of its own to exchange.
namespace roundel::runtime {

/// What each member of a kAlltoallInto tells all others first: a hash, of which all members' add up to 0 if
/// they agree on their splits, and the most rows that it sends to any.
[[nodiscard]] std::array<uint64_t, 2> summarize_splits(const Workspace& space, const Operation& operation);

void run_alltoalls(Workspace& space, Items items);
/// For kGather and kScatter.
void run_rooted(Workspace& space, Items items);

}  // namespace roundel::runtime
