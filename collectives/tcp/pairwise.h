#pragma once

#include "collectives/slices.h"
#include "collectives/tcp/mesh.h"

namespace roundel::collectives::tcp {

/// Sends to and receives from each member on another host, over a link to each. `pairs` has one for every
/// member.
void pairwise_alltoall(Mesh& mesh, std::span<const SendRecv> pairs);

}  // namespace roundel::collectives::tcp
