#pragma once

#include <span>

#include "collectives/reduction.h"
#include "collectives/tcp/mesh.h"

// Pipelined algorithms on the ring of hosts. Only leaders call them.
namespace roundel::collectives::tcp {

/// Finishes `reduction` over every host's `input`, to which reduction.first() has been applied. Partial
/// results go to `work`. Buffers of one type may be the same.
void ring_allreduce(Mesh& mesh, const Reduction& reduction, const std::byte* input, std::byte* work,
                    std::byte* output, size_t count);

/// Each host has bytes offsets[host] to offsets[host + 1] of `data`, and gets the rest.
void ring_allgather(Mesh& mesh, std::byte* data, std::span<const size_t> offsets);

void ring_broadcast(Mesh& mesh, std::byte* data, size_t bytes, int root_host);

}  // namespace roundel::collectives::tcp
