#include <algorithm>

#include "collectives/algorithms/algorithms.h"
#include "collectives/shm/copy.h"
#include "collectives/tcp/ring.h"

namespace roundel::collectives {
namespace {

// A socket's buffer holds about this much, so the network stays busy while a host copies a slab around.
constexpr size_t kBroadcastSlabBytes = size_t{1} << 20;

}  // namespace

void broadcast(Group& group, const std::byte* input, std::byte* output, size_t bytes, int root) {
  if (bytes == 0) return;
  const Layout& layout = group.layout();
  if (layout.me() != root) input = nullptr;
  if (bytes <= group.inline_limit()) {
    group.exchange(0, {InlinePayload::Kind::kSpread, input, output, bytes});
    return;
  }
  const int root_host = layout.host_of(root);
  const int local_root = root - layout.leader(root_host);
  if (layout.hosts() == 1) return shm::broadcast(group.local(), input, output, bytes, local_root);

  for (size_t at = 0; at < bytes; at += kBroadcastSlabBytes) {
    const size_t length = std::min(kBroadcastSlabBytes, bytes - at);
    std::byte* slab = output + at;
    if (layout.host() == root_host) {
      shm::broadcast(group.local(), input == nullptr ? nullptr : input + at, slab, length, local_root);
    }
    if (layout.is_leader()) tcp::ring_broadcast(group.mesh(), slab, length, root_host);
    if (layout.host() != root_host) shm::broadcast(group.local(), slab, slab, length, 0);
  }
}

}  // namespace roundel::collectives
