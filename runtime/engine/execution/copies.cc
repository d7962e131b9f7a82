#include "runtime/engine/execution/copies.h"

#include <algorithm>

#include "collectives/algorithms/algorithms.h"

namespace roundel::runtime {
namespace {

using collectives::copy_bytes;
using collectives::SendRecv;
using collectives::Slice;
using Phase = Trace::Phase;

void allocate_output(Workspace& space, Item& item, size_t rows) {
  TensorType output = item.type();
  output.shape[0] = static_cast<int64_t>(rows);
  item.bytes = output.bytes();
  if (item.operation->stand_in) return;
  space.during(Phase::kAllocate, {&item, 1}, [&] {
    item.buffers().output = item.operation->allocate(*item.operation, item.index, output);
  });
  if (output.on_gpu && item.bytes != 0) space.gpu->add_output(item.buffers());
}

/// Allgathers whose sizes are exchanged together.
class Gather {
 public:
  Gather(Workspace& space, Items items) : space_(space), items_(items), members_(space.layout().size()) {
    std::vector<uint64_t> mine;
    mine.reserve(items.size());
    for (const Item& item : items) mine.push_back(item.buffers().rows);
    rows_ = collectives::gather_numbers(space.group, mine);
  }

  void run() {
    for (Item& item : items_) {
      size_t total = 0;
      for (size_t member = 0; member < members_; ++member) total += rows(item, member);
      allocate_output(space_, item, total);
    }
    space_.for_each_batch(items_, [this](Items batch, size_t bytes) {
      std::vector<size_t> offsets(members_ + 1);
      for (size_t member = 0; member < members_; ++member) {
        offsets[member + 1] = offsets[member];
        for (const Item& item : batch) offsets[member + 1] += length(item, member);
      }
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

/// What an alltoall's sender tells one receiver.
struct Notice {
  size_t rows;
  size_t most_rows;  ///< For any member.
};

/// By sender.
std::vector<Notice> exchange_sizes(collectives::Group& group, std::span<const uint64_t> splits, bool on_gpu) {
  const size_t members = splits.size();
  std::vector<Notice> received(members);
  // Round the ring. An alltoall would connect every pair of ranks, and only data on the CPU needs that.
  if (on_gpu) {
    const std::vector<uint64_t> all = collectives::gather_numbers(group, splits);
    for (size_t member = 0; member < members; ++member)
      received[member].rows = all[member * members + group.layout().me()];
    return received;
  }
  const size_t own_most = *std::max_element(splits.begin(), splits.end());
  std::vector<Notice> sent(members);
  std::vector<SendRecv> pairs(members);
  for (size_t member = 0; member < members; ++member) {
    sent[member] = {splits[member], own_most};
    pairs[member] = {std::as_bytes(std::span(&sent[member], 1)),
                     std::as_writable_bytes(std::span(&received[member], 1))};
  }
  collectives::alltoall(group, pairs, sizeof(Notice));
  return received;
}

void run_alltoall(Workspace& space, Item& item) {
  const Operation& operation = *item.operation;
  const size_t members = space.layout().size();
  const std::vector<uint64_t> sent(operation.splits.begin(), operation.splits.end());
  const std::vector<Notice> received = exchange_sizes(space.group, sent, item.type().on_gpu);

  size_t rows = 0;
  size_t most_rows = 0;
  for (const Notice& notice : received) {
    rows += notice.rows;
    most_rows = std::max(most_rows, notice.most_rows);
  }
  allocate_output(space, item, rows);

  std::vector<SendRecv> pairs(members);
  const size_t row_bytes = item.type().row_bytes();
  Slice out;
  Slice in;
  for (size_t member = 0; member < members; ++member) {
    out = {out.end(), sent[member]};
    in = {in.end(), received[member].rows};
    pairs[member] = {out.of(item.buffers().input, row_bytes), in.of(item.buffers().output, row_bytes)};
    if (operation.received_splits != nullptr)
      operation.received_splits[member] = static_cast<int64_t>(in.count);
  }
  if (item.type().on_gpu) return space.gpu->plan().alltoall(pairs);
  space.during(Phase::kTransfer, {&item, 1},
               [&] { collectives::alltoall(space.group, pairs, most_rows * row_bytes); });
}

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

void run_alltoalls(Workspace& space, Items items) {
  for (Item& item : items) run_alltoall(space, item);
}

}  // namespace roundel::runtime
