#pragma once

#include <span>

#include "collectives/shm/node.h"

namespace roundel::collectives::shm {

/// Copies the root's `input` to the `output` of every rank of the host.
void broadcast(Node& node, const std::byte* input, std::byte* output, size_t bytes, int root);

/// Copies each rank's `input` to bytes offsets[rank] to offsets[rank + 1] of every rank's `output`.
void allgather(Node& node, const std::byte* input, std::byte* output, std::span<const size_t> offsets);

}  // namespace roundel::collectives::shm
