#include <algorithm>

#include "collectives/algorithms/algorithms.h"
#include "collectives/shm/copy.h"
#include "collectives/tcp/ring.h"

namespace roundel::collectives {
namespace {

// Adding up copies that are zero but for each member's own bytes takes one exchange, where the ring takes a
// step per host.
void allgather_by_sum(Group& group, const std::byte* input, std::byte* output,
                      std::span<const size_t> offsets) {
  const int me = group.layout().me();
  std::byte* padded = group.scratch().reserve(offsets.back());
  std::fill_n(padded, offsets.back(), std::byte{0});
  copy_bytes(padded + offsets[me], input, offsets[me + 1] - offsets[me]);
  group.exchange(0, {InlinePayload::Kind::kReduce, padded, output, offsets.back()});
}

}  // namespace

void allgather(Group& group, const std::byte* input, std::byte* output, std::span<const size_t> offsets) {
  const Layout& layout = group.layout();
  const size_t total = offsets.back();
  if (total == 0) return;
  if (layout.hosts() > 1 && total <= group.inline_limit() / 4)
    return allgather_by_sum(group, input, output, offsets);

  const auto own_host = offsets.subspan(layout.leader(layout.host()), layout.local_size() + 1);
  shm::allgather(group.local(), input, output, own_host);
  if (layout.hosts() == 1) return;
  if (layout.is_leader()) tcp::ring_allgather(group.mesh(), output, host_offsets(layout, offsets));
  shm::broadcast(group.local(), output, output, own_host.front(), 0);
  shm::broadcast(group.local(), output + own_host.back(), output + own_host.back(), total - own_host.back(),
                 0);
}

std::vector<uint64_t> gather_numbers(Group& group, std::span<const uint64_t> values) {
  const size_t members = group.layout().size();
  std::vector<size_t> offsets(members + 1);
  for (size_t member = 0; member <= members; ++member) offsets[member] = member * values.size_bytes();
  std::vector<uint64_t> all(members * values.size());
  allgather(group, std::as_bytes(values).data(), reinterpret_cast<std::byte*>(all.data()), offsets);
  return all;
}

}  // namespace roundel::collectives
