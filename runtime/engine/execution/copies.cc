#include "runtime/engine/execution/copies.h"

#include <algorithm>

#include "collectives/algorithms/algorithms.h"

namespace roundel::runtime {
namespace {

using collectives::copy_bytes;
using collectives::SendRecv;
using collectives::Slice;
using Phase = Trace::Phase;

/// `offsets` are by member, as if the blocks lay in that order.
void allgather_permuted(Workspace& space, Item& item, std::span<const size_t> offsets) {
  std::vector<size_t> lengths(offsets.size() - 1);
  for (size_t member = 0; member < lengths.size(); ++member)
    lengths[member] = offsets[member + 1] - offsets[member];
  const std::span<const std::byte> own(item.buffers().input, lengths[space.layout().me()]);
  std::vector<SendRecv> pairs;
  for (const Slice block : space.blocks(lengths)) pairs.push_back({own, block.of(item.buffers().output, 1)});
  space.exchange(item, pairs, collectives::longest_gap(offsets));
}

/// Allgathers whose sizes are exchanged together.
class Gather {
 public:
  Gather(Workspace& space, Items items) : space_(space), items_(items), members_(space.layout().size()) {
    std::vector<uint64_t> mine;
    mine.reserve(items.size());
    for (const Item& item : items) mine.push_back(item.buffers().rows);
    rows_ = space.gather_numbers(mine);
  }

  void run() {
    for (Item& item : items_) {
      size_t total = 0;
      for (size_t member = 0; member < members_; ++member) total += rows(item, member);
      space_.allocate_output(item, total);
    }
    space_.for_each_batch(items_, [this](Items batch, size_t bytes) {
      std::vector<size_t> offsets(members_ + 1);
      for (size_t member = 0; member < members_; ++member) {
        offsets[member + 1] = offsets[member];
        for (const Item& item : batch) offsets[member + 1] += length(item, member);
      }
      if (space_.is_permuted()) return allgather_permuted(space_, batch[0], offsets);
      if (const Item& item = batch[0]; item.type().on_gpu) {
        return space_.gpu->plan().allgather(item.buffers().input, item.buffers().output, offsets,
                                            item.operation->partial);
      }
      if (batch.size() > 1) return run_fused(batch, bytes, offsets);
      space_.during(Phase::kTransfer, batch, [&] { run_alone(batch[0], offsets); });
    });
  }

 private:
  [[nodiscard]] size_t rows(const Item& item, size_t member) const {
    return rows_[member * items_.size() + (&item - items_.data())];
  }
  [[nodiscard]] size_t length(const Item& item, size_t member) const {
    return rows(item, member) * item.type().row_bytes();
  }

  void run_alone(const Item& item, std::span<const size_t> offsets) {
    const Buffers& buffers = item.buffers();
    if (!item.operation->partial)
      return collectives::allgather(space_.group, buffers.input, buffers.output, offsets);
    // A member that has joined still passes rows on, and has no memory of the output's size.
    constexpr size_t kSlabBytes = size_t{8} << 20;
    const size_t me = space_.layout().me();
    std::vector<size_t> in_slab(offsets.size());
    for (size_t at = 0; at < item.bytes; at += kSlabBytes) {
      for (size_t i = 0; i < offsets.size(); ++i)
        in_slab[i] = std::clamp(offsets[i], at, at + kSlabBytes) - at;
      const size_t sent = std::clamp(at, offsets[me], offsets[me + 1]) - offsets[me];
      std::byte* output =
          item.operation->stand_in ? space_.fused.reserve(in_slab.back()) : buffers.output + at;
      collectives::allgather(space_.group, buffers.input + sent, output, in_slab);
    }
  }

  void run_fused(Items batch, size_t bytes, std::span<const size_t> offsets) {
    const size_t me = space_.layout().me();
    std::byte* all = space_.fused.reserve(bytes + offsets[me + 1] - offsets[me]);
    space_.during(Phase::kCopyIn, batch, [&] {
      for (std::byte* to = all + bytes; const Item& item : batch) {
        copy_bytes(to, item.buffers().input, length(item, me));
        to += length(item, me);
      }
    });
    space_.during(Phase::kTransfer, batch,
                  [&] { collectives::allgather(space_.group, all + bytes, all, offsets); });
    space_.during(Phase::kCopyOut, batch, [&] {
      std::vector<size_t> next(offsets.begin(), offsets.end());
      for (const Item& item : batch) {
        for (size_t member = 0, at = 0; member < members_; ++member) {
          const size_t part = length(item, member);
          if (!item.operation->stand_in) copy_bytes(item.buffers().output + at, all + next[member], part);
          at += part;
          next[member] += part;
        }
      }
    });
  }

  Workspace& space_;
  Items items_;
  size_t members_;
  std::vector<uint64_t> rows_;  ///< By member, then item.
};

}  // namespace

void run_broadcasts(Workspace& space, Items items) {
  const int root = space.layout().member_of(items[0].terms().root);
  if (items[0].type().on_gpu) return space.gpu->plan().broadcast(gpu_tensors(items, 1), root);
  const auto transfer = [&](const std::byte* input, std::byte* output, size_t bytes) {
    collectives::broadcast(space.group, input, output, bytes, root);
  };
  space.for_each_batch(items, [&](Items batch, size_t bytes) {
    space.transfer_fused(batch, bytes, root == space.layout().me(), transfer);
  });
}

void run_allgathers(Workspace& space, Items items) { Gather(space, items).run(); }

void run_allgathers_into(Workspace& space, Items items) {
  std::vector<size_t> offsets(space.layout().size() + 1);
  for (Item& item : items) {
    for (size_t member = 0; member < offsets.size(); ++member) offsets[member] = member * item.bytes;
    const Buffers& buffers = item.buffers();
    if (space.is_permuted()) {
      allgather_permuted(space, item, offsets);
    } else if (item.type().on_gpu) {
      space.gpu->plan().allgather(buffers.input, buffers.output, offsets, false);
    } else {
      space.during(Phase::kTransfer, {&item, 1},
                   [&] { collectives::allgather(space.group, buffers.input, buffers.output, offsets); });
    }
  }
}

}  // namespace roundel::runtime
