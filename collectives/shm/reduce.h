#pragma once

#include "collectives/reduction.h"
#include "collectives/shm/local_group.h"
#include "collectives/slices.h"

namespace roundel::collectives::shm {

/// Reduces the inputs of a host's ranks, in rank order, into the `output` of each, which has the input's
/// type.
void reduce(LocalGroup& local, const Reduction& reduction, const std::byte* input, std::byte* output,
            size_t count);

/// reduce() of several tensors, without first copying them together. The local group has several ranks.
void reduce_parts(LocalGroup& local, const Reduction& reduction, std::span<const Part> parts);

/// Each rank's `output` gets elements offsets[rank] to offsets[rank + 1] of the result.
void reduce_scatter(LocalGroup& local, const Reduction& reduction, const std::byte* input, std::byte* output,
                    std::span<const size_t> offsets);

}  // namespace roundel::collectives::shm
