#pragma once

#include "collectives/reduction.h"
#include "collectives/shm/node.h"

namespace roundel::collectives::shm {

enum class Receivers : uint8_t { kAll, kLeader };

/// Reduces the inputs of a host's ranks, in rank order, into the `output` of the receivers. Only for
/// kLeader may the output's type differ from the input's.
void reduce(Node& node, const Reduction& reduction, const std::byte* input, std::byte* output, size_t count,
            Receivers receivers);

}  // namespace roundel::collectives::shm
