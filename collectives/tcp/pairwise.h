#pragma once

#include "collectives/slices.h"
#include "collectives/tcp/mesh.h"

namespace roundel::collectives::tcp {

/// Makes the trades with the members on other hosts, over a link to each. `trades` has one for every member.
void pairwise_alltoall(Mesh& mesh, std::span<const Trade> trades);

}  // namespace roundel::collectives::tcp
