#pragma once

#include <span>

#include "collectives/reduction.h"
#include "collectives/tcp/mesh.h"

// Pipelined algorithms on the ring of hosts. Only leaders call them.
namespace roundel::collectives::tcp {

/// A tensor goes round the ring in slabs of one such block per host, so that a block is still in cache when
/// it is sent on, and scratch memory stays small.
[[nodiscard]] size_t ring_block_bytes(int hosts);

/// This host's input for one block of a reduce-scatter. Block i ends up, reduced, on host i.
struct RingBlock {
  const std::byte* input;  ///< reduction.first() has been applied.
  std::byte* work;         ///< For the partial result. May be `input`.
  size_t count;
};

/// Finishes `reduction` of this host's block into `output`. There is a block for each host.
void ring_reduce_scatter(Mesh& mesh, const Reduction& reduction, std::span<const RingBlock> blocks,
                         std::byte* output);

/// Finishes `reduction` over every host's `input`, to which reduction.first() has been applied. Partial
/// results go to `work`. Buffers of one type may be the same.
void ring_allreduce(Mesh& mesh, const Reduction& reduction, const std::byte* input, std::byte* work,
                    std::byte* output, size_t count);

/// Each host has bytes offsets[host] to offsets[host + 1] of `data`, and gets the rest.
void ring_allgather(Mesh& mesh, std::byte* data, std::span<const size_t> offsets);

void ring_broadcast(Mesh& mesh, std::byte* data, size_t bytes, int root_host);

}  // namespace roundel::collectives::tcp
