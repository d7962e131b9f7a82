#pragma once

#include "collectives/reduction.h"
#include "collectives/shm/local_group.h"
#include "collectives/shm/parts.h"

namespace roundel::collectives::shm {

/// An allreduce for many ranks, right after a publish(). A partial result passes from the first rank to the
/// last, each adding its own, and the result passes back. The bits are those of one reduction of all inputs.
void reduce_along_chain(LocalGroup& local, const Reduction& reduction, const Parts& parts);

}  // namespace roundel::collectives::shm
