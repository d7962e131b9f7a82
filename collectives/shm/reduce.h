#pragma once

#include "collectives/reduction.h"
#include "collectives/shm/local_group.h"
#include "collectives/slices.h"

namespace roundel::collectives::shm {

enum class Receivers : uint8_t { kAll, kLeader };

/// Reduces the inputs of a host's ranks, in rank order, into the `output` of the receivers. Only for
/// kLeader may the output's type differ from the input's.
void reduce(LocalGroup& local, const Reduction& reduction, const std::byte* input, std::byte* output,
            size_t count, Receivers receivers);

/// reduce() for kAll, of several tensors, without first copying them together. The local group has several
/// ranks.
void reduce_parts(LocalGroup& local, const Reduction& reduction, std::span<const Part> parts);

/// Each rank's `output` gets elements offsets[rank] to offsets[rank + 1] of the result.
void reduce_scatter(LocalGroup& local, const Reduction& reduction, const std::byte* input, std::byte* output,
                    std::span<const size_t> offsets);

}  // namespace roundel::collectives::shm
