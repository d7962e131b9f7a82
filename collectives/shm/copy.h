#pragma once

#include <span>

#include "collectives/shm/local_group.h"
#include "collectives/slices.h"

namespace roundel::collectives::shm {

/// Copies the root's `input` to the `output` of every rank of the host.
void broadcast(LocalGroup& local, const std::byte* input, std::byte* output, size_t bytes, int root);

/// Copies each rank's `input` to bytes offsets[rank] to offsets[rank + 1] of every rank's `output`.
void allgather(LocalGroup& local, const std::byte* input, std::byte* output, std::span<const size_t> offsets);

/// Sends to and receives from each rank of the host, by its entry in `pairs`. `longest` bounds every buffer,
/// and is the same on all ranks.
void alltoall(LocalGroup& local, std::span<const SendRecv> pairs, size_t longest);

}  // namespace roundel::collectives::shm
