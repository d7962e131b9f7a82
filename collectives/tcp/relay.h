#pragma once

#include <span>

#include "collectives/reduction.h"
#include "collectives/tcp/mesh.h"

namespace roundel::collectives::tcp {

/// A stretch of elements that arrives from the previous host on the ring.
struct Hop {
  std::byte* target = nullptr;
  size_t count = 0;
  bool forward = false;  ///< Whether `target` goes on to the next host.
  /// If set, the target is what arrives reduced with this. Otherwise it is what arrives, counted in bytes.
  const std::byte* operand = nullptr;
  Reduction reduction{};
};

/// Sends `first` to the next host and takes the hops in order, passing each on while the rest of it is still
/// arriving. Every ring algorithm is such a list. See Mesh::neighbours() for `bulk`.
void relay(Mesh& mesh, std::span<const std::byte> first, std::span<const Hop> hops, bool bulk = false);

}  // namespace roundel::collectives::tcp
