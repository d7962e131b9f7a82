#pragma once

#include "runtime/engine/execution/batch.h"

// The operations in which each pair of members has bytes of its own to exchange.
namespace roundel::runtime {

void run_alltoalls(Workspace& space, Items items);
/// For kGather and kScatter.
void run_rooted(Workspace& space, Items items);

}  // namespace roundel::runtime
