#include "collectives/algorithms/chain.h"

#include <algorithm>

#include "collectives/algorithms/algorithms.h"
#include "collectives/kernels/reduce.h"
#include "collectives/shm/reduce.h"
#include "collectives/tcp/relay.h"

// A partial result passes from the first host to the last, which broadcasts the whole. That takes only the
// ring's links, and no more of them for more ranks on a host.
namespace roundel::collectives {
namespace {

// A host works on one piece while the next host has the one before.
constexpr size_t kChainPieceBytes = size_t{256} << 10;

/// So much is reduced before each broadcast. The longer the chain, the more pieces it takes to fill it.
size_t chain_slab_bytes(int hosts) { return std::min(8 * hosts, 64) * kChainPieceBytes; }

/// Only the last host's leader gets `result`.
void chain_piece(Group& group, const Reduction& reduction, const std::byte* input, std::byte* work,
                 std::byte* result, size_t count) {
  const Layout& layout = group.layout();
  const bool is_last = layout.host() + 1 == layout.hosts();
  Reduction step = reduction.first();
  if (layout.host() > 0) {
    if (!step.is_plain()) {
      convert(step, input, count, work);
      input = work;
    }
    if (layout.is_leader()) {
      const tcp::Hop hop{work, count, false, input, reduction.middle()};
      tcp::relay(group.mesh(), {}, {&hop, 1});
      input = work;
    }
    step = is_last ? reduction.last() : reduction.middle();
  }
  shm::reduce(group.local(), step, input, is_last ? result : work, count, shm::Receivers::kLeader);
  if (layout.is_leader() && !is_last) tcp::relay(group.mesh(), {work, count * size_of(step.output)}, {});
}

}  // namespace

bool needs_chain(const Group& group, const Reduction& reduction) {
  const Layout& layout = group.layout();
  if (!group.is_reproducible() || layout.hosts() == 1) return false;
  // The one step between these hosts adds the last member to all the others, and a + b is b + a.
  if (layout.hosts() == 2 && layout.host_size(1) == 1) return false;
  return is_floating(reduction.input) &&
         (reduction.op == Operator::kSum || reduction.op == Operator::kProduct);
}

void chain_reduce(Group& group, const Reduction& reduction, const std::byte* input, size_t count,
                  std::byte* output, Slice kept) {
  const Layout& layout = group.layout();
  const size_t size = size_of(reduction.input);
  const size_t work_size = size_of(working_type(reduction.input));
  const size_t piece_count = std::min(count, kChainPieceBytes / work_size);
  const size_t slab_count = std::min(count, chain_slab_bytes(layout.hosts()) / work_size);
  const bool keeps_all = kept.count == count;
  std::byte* work = group.scratch().reserve(piece_count * work_size + (keeps_all ? 0 : slab_count * size));

  for (size_t at = 0; at < count; at += slab_count) {
    const Slice slab = Slice{0, count}.piece(at, slab_count);
    std::byte* result = keeps_all ? output + at * size : work + piece_count * work_size;
    for (size_t done = 0; done < slab.count; done += piece_count) {
      const Slice piece = slab.piece(done, piece_count);
      chain_piece(group, reduction, input + piece.first * size, work, result + done * size, piece.count);
    }
    if (!layout.is_leader()) group.local().expect_long_wait();
    broadcast(group, result, result, slab.count * size, layout.leader(layout.hosts() - 1));
    if (const Slice got = slab.within(kept); got.count != 0)
      copy_bytes(output + (got.first - kept.first) * size, result + (got.first - at) * size,
                 got.count * size);
  }
}

}  // namespace roundel::collectives
