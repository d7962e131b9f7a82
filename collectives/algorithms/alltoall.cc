#include "collectives/algorithms/algorithms.h"
#include "collectives/shm/copy.h"
#include "collectives/tcp/pairwise.h"

namespace roundel::collectives {

void alltoall(Group& group, std::span<const SendRecv> pairs, size_t longest, int root) {
  const Layout& layout = group.layout();
  if (layout.hosts() > 1) {
    group.connect_all(root);
    tcp::pairwise_alltoall(group.mesh(), pairs);
  }
  if (root != Group::kEveryMember && layout.host_of(root) != layout.host()) return;
  shm::alltoall(group.local(), pairs.subspan(layout.leader(layout.host()), layout.local_size()), longest);
}

}  // namespace roundel::collectives
