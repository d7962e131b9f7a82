#pragma once

#include <span>

#include "collectives/shm/node.h"
#include "collectives/slices.h"

namespace roundel::collectives::shm {

/// Copies the root's `input` to the `output` of every rank of the host.
void broadcast(Node& node, const std::byte* input, std::byte* output, size_t bytes, int root);

/// Copies each rank's `input` to bytes offsets[rank] to offsets[rank + 1] of every rank's `output`.
void allgather(Node& node, const std::byte* input, std::byte* output, std::span<const size_t> offsets);

/// Makes one trade with each rank of the host. No rank's is longer than `longest`, which is the same on all.
void alltoall(Node& node, std::span<const Trade> trades, size_t longest);

}  // namespace roundel::collectives::shm
