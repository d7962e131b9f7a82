#include "runtime/engine/execution/reductions.h"

#include "collectives/algorithms/algorithms.h"
#include "collectives/kernels/identity.h"
#include "collectives/kernels/reduce.h"

namespace roundel::runtime {
namespace {

using collectives::copy_bytes;
using collectives::Operator;
using collectives::Reduction;
using collectives::Slice;
using Phase = Trace::Phase;

Reduction reduction_of(const Workspace& space, Items items) {
  return runtime::reduction_of(items[0].terms(), items[0].type().element, space.layout().size());
}

void allreduce_batch(Workspace& space, Items batch, size_t bytes, const Reduction& reduction) {
  const size_t size = size_of(reduction.input);
  if (batch.size() == 1 || !collectives::reduces_in_parts(space.group, bytes)) {
    return space.transfer_fused(batch, bytes, true,
                                [&](const std::byte* input, std::byte* output, size_t all) {
                                  collectives::allreduce(space.group, reduction, input, output, all / size);
                                });
  }
  space.parts.clear();
  for (Slice slice; const Item& item : batch) {
    slice = {slice.end(), item.bytes / size};
    space.parts.push_back({item.buffers().input, item.buffers().output, slice});
  }
  space.during(Phase::kTransfer, batch,
               [&] { collectives::allreduce_parts(space.group, reduction, space.parts); });
}

/// Members that have joined bring the operator's identity. It must not be scaled, so the others scale their
/// own values beforehand. Tensors go in slabs, since a joined member has no memory of their size.
void allreduce_without_some(Workspace& space, Items batch, const Reduction& reduction) {
  constexpr size_t kSlabCount = size_t{1} << 20;
  const Reduction middle = reduction.middle();
  const size_t size = size_of(reduction.input);
  const size_t work_size = size_of(middle.input);
  size_t total = 0;
  for (const Item& item : batch) total += item.bytes / size;
  std::byte* slab = space.fused.reserve(std::min(total, kSlabCount) * work_size);

  for (size_t at = 0; at < total; at += kSlabCount) {
    const Slice window = Slice{0, total}.piece(at, kSlabCount);
    // Calls visit(item, its elements that are in the window, their place in the slab).
    const auto each_part = [&](auto visit) {
      for (size_t first = 0; const Item& item : batch) {
        const Slice part = Slice{first, item.bytes / size}.within(window);
        if (part.count != 0)
          visit(item, Slice{part.first - first, part.count}, slab + (part.first - at) * work_size);
        first += item.bytes / size;
      }
    };
    each_part([&](const Item& item, Slice part, std::byte* work) {
      if (item.operation->stand_in)
        return collectives::fill_identity(middle.input, middle.op, part.count, work);
      collectives::convert(reduction.first(), item.buffers().input + part.first * size, part.count, work);
    });
    collectives::allreduce(space.group, middle, slab, slab, window.count);
    each_part([&](const Item& item, Slice part, const std::byte* work) {
      if (item.operation->stand_in) return;
      collectives::convert(reduction.last(), work, part.count, item.buffers().output + part.first * size);
    });
  }
}

/// The bytes of an item that go to one member.
Slice scattered_bytes(const Item& item, size_t members, size_t member) {
  const Slice rows = scattered_rows(item.type().shape[0], members, member);
  const size_t row_bytes = item.type().row_bytes();
  return {rows.first * row_bytes, rows.count * row_bytes};
}

/// A reducescatter in which one member's block is everything.
void reduce_to(Workspace& space, Item& item, std::span<const std::byte> input, int root) {
  const Reduction reduction = reduction_of(space, {&item, 1});
  std::vector<size_t> offsets(space.layout().size() + 1);
  std::fill(offsets.begin() + root + 1, offsets.end(), input.size() / size_of(reduction.input));
  std::byte* output = item.buffers().output;
  if (item.type().on_gpu) return space.gpu->plan().reducescatter(reduction, input.data(), output, offsets);
  space.during(Phase::kTransfer, {&item, 1},
               [&] { collectives::reducescatter(space.group, reduction, input.data(), output, offsets); });
}

void reducescatter_permuted(Workspace& space, Item& item) {
  const int members = space.layout().size();
  for (int member = 0; member < members; ++member) {
    const Slice block = scattered_bytes(item, members, space.traits.position_of(member));
    reduce_to(space, item, block.of(item.buffers().input, 1), member);
  }
}

void reducescatter_batch(Workspace& space, Items batch, size_t bytes) {
  if (space.is_permuted()) return reducescatter_permuted(space, batch[0]);
  const Reduction reduction = reduction_of(space, batch);
  const size_t size = size_of(reduction.input);
  const size_t members = space.layout().size();
  const size_t me = space.layout().me();
  std::vector<size_t> offsets(members + 1);
  for (size_t member = 0; member < members; ++member) {
    offsets[member + 1] = offsets[member];
    for (const Item& item : batch) offsets[member + 1] += scattered_bytes(item, members, member).count / size;
  }
  const auto transfer = [&](const std::byte* input, std::byte* output) {
    if (batch[0].type().on_gpu) return space.gpu->plan().reducescatter(reduction, input, output, offsets);
    space.during(Phase::kTransfer, batch,
                 [&] { collectives::reducescatter(space.group, reduction, input, output, offsets); });
  };
  if (batch.size() == 1) return transfer(batch[0].buffers().input, batch[0].buffers().output);

  std::byte* inputs = space.fused.reserve(bytes + (offsets[me + 1] - offsets[me]) * size);
  space.during(Phase::kCopyIn, batch, [&] {
    std::byte* to = inputs;
    for (size_t member = 0; member < members; ++member) {
      for (const Item& item : batch) {
        const auto part = scattered_bytes(item, members, member).of(item.buffers().input, 1);
        copy_bytes(to, part.data(), part.size());
        to += part.size();
      }
    }
  });
  transfer(inputs, inputs + bytes);
  space.during(Phase::kCopyOut, batch, [&] {
    for (const std::byte* from = inputs + bytes; const Item& item : batch) {
      const size_t length = scattered_bytes(item, members, me).count;
      copy_bytes(item.buffers().output, from, length);
      from += length;
    }
  });
}

}  // namespace

Reduction reduction_of(const Terms& terms, DataType element, int members) {
  using enum Operator;
  static constexpr std::array<Operator, kReduceOps> kOperators{kSum,     kSum,    kSum,   kMin,   kMax,
                                                               kProduct, kBitAnd, kBitOr, kBitXor};
  const Operator op = kOperators[static_cast<size_t>(terms.op)];
  const DataType component = collectives::component_type(element);
  const uint32_t divisor = terms.op == ReduceOp::kAverage ? members : 1;
  return {component, component, op, divisor, terms.prescale, terms.postscale};
}

Slice scattered_rows(size_t rows, size_t members, size_t member) {
  const size_t extra = rows % members;  // NOLINT(clang-analyzer-core.DivideZero): no set is empty.
  return {rows / members * member + std::min(member, extra), rows / members + (member < extra ? 1 : 0)};
}

void run_allreduces(Workspace& space, Items items) {
  const Reduction reduction = reduction_of(space, items);
  const size_t size = size_of(reduction.input);
  if (items[0].type().on_gpu) {
    space.gpu->plan().allreduce(reduction, gpu_tensors(items, size), items[0].operation->partial);
  } else if (items[0].terms().op == ReduceOp::kAdasum) {
    for (Item& item : items) {
      space.during(Phase::kTransfer, {&item, 1}, [&] {
        collectives::adasum(space.group, reduction, item.buffers().input, item.buffers().output,
                            item.bytes / size, space.fused);
      });
    }
  } else if (items[0].operation->partial) {
    space.for_each_batch(items, [&](Items batch, size_t /*bytes*/) {
      space.during(Phase::kTransfer, batch, [&] { allreduce_without_some(space, batch, reduction); });
    });
  } else {
    space.for_each_batch(items,
                         [&](Items batch, size_t bytes) { allreduce_batch(space, batch, bytes, reduction); });
  }
}

void run_reduces(Workspace& space, Items items) {
  const int root = space.layout().member_of(items[0].terms().root);
  for (Item& item : items) reduce_to(space, item, {item.buffers().input, item.bytes}, root);
}

void run_reducescatters(Workspace& space, Items items) {
  space.for_each_batch(items, [&](Items batch, size_t bytes) { reducescatter_batch(space, batch, bytes); });
}

}  // namespace roundel::runtime
