#include <algorithm>

#include "collectives/algorithms/algorithms.h"
#include "collectives/algorithms/chain.h"
#include "collectives/shm/copy.h"
#include "collectives/shm/reduce.h"
#include "collectives/tcp/ring.h"

namespace roundel::collectives {
namespace {

void allreduce_slab(Group& group, const Reduction& reduction, const std::byte* input, std::byte* output,
                    size_t count) {
  shm::LocalGroup& local = group.local();
  const Reduction first = reduction.first();
  if (local.me() == 0) {
    std::byte* work =
        first.output == reduction.output ? output : group.scratch().reserve(count * size_of(first.output));
    if (local.size() > 1 || !first.is_plain()) {
      shm::reduce(local, first, input, work, count, shm::Receivers::kLeader);
      input = work;
    }
    tcp::ring_allreduce(group.mesh(), reduction, input, work, output, count);
  } else {
    shm::reduce(local, first, input, nullptr, count, shm::Receivers::kLeader);
    local.expect_long_wait();
  }
  shm::broadcast(local, output, output, count * size_of(reduction.output), 0);
}

}  // namespace

void allreduce(Group& group, const Reduction& reduction, const std::byte* input, std::byte* output,
               size_t count) {
  if (count == 0) return;
  const size_t size = size_of(reduction.input);
  const int hosts = group.layout().hosts();
  if (needs_chain(group, reduction)) {
    chain_reduce(group, reduction, input, count, output, {0, count});
  } else if (count * size <= group.inline_limit()) {
    group.exchange(0, {InlinePayload::Kind::kReduce, input, output, count, reduction});
  } else if (hosts == 1) {
    shm::reduce(group.local(), reduction, input, output, count, shm::Receivers::kAll);
  } else {
    const size_t slab = hosts * tcp::ring_block_bytes(hosts) / size_of(working_type(reduction.input));
    for (size_t at = 0; at < count; at += slab) {
      allreduce_slab(group, reduction, input + at * size, output + at * size, std::min(slab, count - at));
    }
  }
}

bool reduces_in_parts(const Group& group, size_t bytes) {
  return group.layout().hosts() == 1 && group.layout().size() > 1 && bytes > group.inline_limit();
}

void allreduce_parts(Group& group, const Reduction& reduction, std::span<const Part> parts) {
  shm::reduce_parts(group.local(), reduction, parts);
}

}  // namespace roundel::collectives
