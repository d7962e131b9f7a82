#include "collectives/algorithms/algorithms.h"
#include "collectives/algorithms/chain.h"
#include "collectives/shm/copy.h"
#include "collectives/shm/reduce.h"
#include "collectives/tcp/ring.h"

namespace roundel::collectives {

// Each host's part of the tensor goes round the ring a block at a time, and its leader then deals it out.
void reducescatter(Group& group, const Reduction& reduction, const std::byte* input, std::byte* output,
                   std::span<const size_t> offsets) {
  const Layout& layout = group.layout();
  shm::LocalGroup& local = group.local();
  if (layout.hosts() == 1) return shm::reduce_scatter(local, reduction, input, output, offsets);
  const Slice mine = between(offsets, layout.me(), layout.me() + 1);
  if (needs_chain(group, reduction))
    return chain_reduce(group, reduction, input, offsets.back(), output, mine);

  const Reduction first = reduction.first();
  const size_t size = size_of(reduction.input);
  const size_t work_size = size_of(first.output);
  const std::vector<size_t> parts = host_offsets(layout, offsets);
  const size_t longest = longest_gap(parts);
  const size_t step = std::min(longest, tcp::ring_block_bytes(layout.hosts()) / work_size);
  std::byte* work = group.scratch().reserve(parts.size() * step * work_size);
  std::byte* dealt = work + layout.hosts() * step * work_size;

  std::vector<tcp::RingBlock> blocks(layout.hosts());
  for (size_t at = 0; at < longest; at += step) {
    for (int host = 0; host < layout.hosts(); ++host) {
      const Slice slice = between(parts, host, host + 1).piece(at, step);
      tcp::RingBlock& block = blocks[host];
      block = {input + slice.first * size, work + host * step * work_size, slice.count};
      if (local.size() == 1 && first.is_plain()) continue;
      shm::reduce(local, first, block.input, block.work, block.count, shm::Receivers::kLeader);
      block.input = block.work;
    }
    const Slice ours = between(parts, layout.host(), layout.host() + 1).piece(at, step);
    if (local.size() == 1) {
      tcp::ring_reduce_scatter(group.mesh(), reduction, blocks, output + (ours.first - mine.first) * size);
      continue;
    }
    if (layout.is_leader()) tcp::ring_reduce_scatter(group.mesh(), reduction, blocks, dealt);
    shm::broadcast(local, dealt, dealt, ours.count * size, 0);
    const Slice got = mine.within(ours);
    if (got.count == 0) continue;
    copy_bytes(output + (got.first - mine.first) * size, dealt + (got.first - ours.first) * size,
               got.count * size);
  }
}

}  // namespace roundel::collectives
