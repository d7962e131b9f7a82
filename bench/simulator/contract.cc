#include "bench/simulator/contract.h"

namespace roundel::simulator {
namespace {

/// The output gets the `kept` elements of a tensor of `count`.
Buffers reduced(const Reduction& reduction, size_t count, Slice kept, bool in_place) {
  const size_t size = size_of(reduction.input);
  Buffers buffers{count * size, 0, kept.count * size, {{{0, kept.count * size}, kept.first * size}}};
  if (in_place && kept.count == count) buffers.in_place = 0;
  return buffers;
}

/// The input is bytes `own` of an output of `bytes`.
Buffers gathered(Slice own, size_t bytes, bool in_place) {
  Buffers buffers{own.count, own.first, bytes, {{{0, bytes}, 0}}};
  if (in_place) buffers.in_place = own.first;
  return buffers;
}

}  // namespace

std::vector<Pair> pairs_of(const Layout& layout, const Lengths& lengths, int member) {
  std::vector<Pair> pairs(layout.size());
  Pair before;
  for (int other = 0; other < layout.size(); ++other) {
    before = {{before.out.end(), lengths(member, other)}, {before.in.end(), lengths(other, member)}};
    pairs[other] = before;
  }
  return pairs;
}

Contract allreduce_contract(const Reduction& reduction, size_t count, bool in_order, bool in_place) {
  return {[=](int) { return reduced(reduction, count, {0, count}, in_place); }, reduction, in_order};
}

Contract reducescatter_contract(const Reduction& reduction, std::vector<size_t> offsets, bool in_order,
                                bool in_place) {
  return {[=, offsets = std::move(offsets)](int member) {
            return reduced(reduction, offsets.back(), between(offsets, member, member + 1), in_place);
          },
          reduction, in_order};
}

Contract allgather_contract(std::vector<size_t> offsets, bool in_place) {
  return {[=, offsets = std::move(offsets)](int member) {
    return gathered(between(offsets, member, member + 1), offsets.back(), in_place);
  }};
}

Contract broadcast_contract(size_t bytes, int root, bool in_place) {
  return {[=](int member) { return gathered({0, member == root ? bytes : 0}, bytes, in_place); }};
}

Contract alltoall_contract(const Layout& layout, const Lengths& lengths) {
  // The inputs follow one another, so this has the origin of what each member sends to each.
  const size_t size = layout.size();
  std::vector<size_t> origins(size * size + 1);
  for (size_t pair = 0; pair < size * size; ++pair)
    origins[pair + 1] = origins[pair] + lengths(static_cast<int>(pair / size), static_cast<int>(pair % size));
  return {[&layout, size, origins = std::move(origins)](int member) {
    const Slice input = between(origins, member * size, (member + 1) * size);
    Buffers buffers{input.count, input.first, 0, {}};
    const int host = layout.host_of(member);
    for (int other = 0; other < layout.size(); ++other) {
      const Slice sent = between(origins, other * size + member, other * size + member + 1);
      if (other < layout.leader(host) || other >= layout.leader(host + 1))
        buffers.result.push_back({{buffers.output_bytes, sent.count}, sent.first});
      buffers.output_bytes += sent.count;
    }
    return buffers;
  }};
}

}  // namespace roundel::simulator
