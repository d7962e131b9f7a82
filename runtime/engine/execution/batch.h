#pragma once

#include <span>

#include "collectives/algorithms/algorithms.h"
#include "runtime/engine/execution/gpu_run.h"
#include "runtime/engine/operation.h"
#include "runtime/timeline/trace.h"

namespace roundel::runtime {

/// One tensor of an operation.
struct Item {
  Operation* operation;
  size_t index;
  size_t bytes;  ///< What it would take of the fusion buffer.
  uint64_t key;  ///< The operation's, kept here for sorting.

  [[nodiscard]] const Terms& terms() const { return operation->description.terms; }
  [[nodiscard]] const TensorType& type() const { return operation->description.tensors[index]; }
  [[nodiscard]] Buffers& buffers() const { return operation->buffers[index]; }
};

/// Tensors that may travel together: their terms, element types and devices are equal.
using Items = std::span<Item>;

/// Their counts are in units of `size` bytes.
[[nodiscard]] inline std::vector<collectives::nccl::Plan::Tensor> gpu_tensors(Items items, size_t size) {
  std::vector<collectives::nccl::Plan::Tensor> tensors;
  tensors.reserve(items.size());
  for (const Item& item : items)
    tensors.push_back({item.buffers().input, item.buffers().output, item.bytes / size});
  return tensors;
}

/// The group, fusion buffer and limits with which the run_ functions execute a round's operations.
struct Workspace {
  collectives::Group& group;
  const GroupTraits& traits;
  size_t batch_limit = 0;  ///< The most bytes that travel as one.
  size_t item_limit = 0;   ///< Larger tensors travel alone.
  collectives::Scratch fused{};
  std::vector<collectives::Part> parts{};
  /// The round's exchange has gathered what its one operation would ask for first, and the group is unused
  /// since.
  bool has_gathered = false;
  Trace* trace = nullptr;  ///< While the timeline is being recorded.
  GpuRun* gpu = nullptr;   ///< While a round has tensors on the GPU. They are planned there, and run later.

  [[nodiscard]] const collectives::Layout& layout() const { return group.layout(); }

  /// Whether the program has given the ranks in another order than the layout's. Nothing is fused then.
  [[nodiscard]] bool is_permuted() const { return !traits.positions.empty(); }
  /// Where blocks of these lengths lie when they follow the program's order. Both are by member.
  [[nodiscard]] std::vector<collectives::Slice> blocks(std::span<const size_t> lengths) const;

  /// As in algorithms.h, unless the round's exchange has brought them.
  [[nodiscard]] std::vector<uint64_t> gather_numbers(std::span<const uint64_t> values);

  /// An alltoall for one item, on its device. See algorithms.h.
  void exchange(Item& item, std::span<const collectives::SendRecv> pairs, size_t longest,
                int root = collectives::kEveryMember);
  void allocate_output(Item& item, size_t rows);

  /// Calls `run(batch, bytes)` for consecutive items that fit into the fusion buffer, or for one alone. GPU
  /// tensors come alone.
  template <class Run>
  void for_each_batch(Items items, Run run) const {
    while (!items.empty()) {
      size_t length = 1;
      size_t bytes = items[0].bytes;
      while (!items[0].type().on_gpu && items[0].bytes <= item_limit && length < items.size() &&
             items[length].bytes <= item_limit && bytes + items[length].bytes <= batch_limit) {
        bytes += items[length++].bytes;
      }
      run(items.first(length), bytes);
      items = items.subspan(length);
    }
  }

  /// Runs `body`, and notes the time that it took for each of the items.
  template <class Body>
  void during(Trace::Phase phase, Items items, Body body) const {
    if (trace == nullptr) return body();
    const Clock::time_point begin = Clock::now();
    body();
    const Clock::time_point end = Clock::now();
    for (const Item& item : items) trace->spans[{item.operation, item.index}].push_back({phase, begin, end});
  }

  /// Calls `transfer(input, output, bytes)` for a batch of tensors whose outputs are as large as their
  /// inputs.
  template <class Transfer>
  void transfer_fused(Items batch, size_t bytes, bool sends, Transfer transfer) {
    if (batch.size() == 1) {
      const Buffers& buffers = batch[0].buffers();
      return during(Trace::Phase::kTransfer, batch, [&] { transfer(buffers.input, buffers.output, bytes); });
    }
    std::byte* buffer = fused.reserve(bytes);
    if (sends) during(Trace::Phase::kCopyIn, batch, [&] { pack(batch, buffer); });
    during(Trace::Phase::kTransfer, batch, [&] { transfer(buffer, buffer, bytes); });
    during(Trace::Phase::kCopyOut, batch, [&] { unpack(batch, buffer); });
  }

 private:
  static void pack(Items batch, std::byte* to) {
    for (const Item& item : batch) {
      collectives::copy_bytes(to, item.buffers().input, item.bytes);
      to += item.bytes;
    }
  }

  static void unpack(Items batch, const std::byte* from) {
    for (const Item& item : batch) {
      collectives::copy_bytes(item.buffers().output, from, item.bytes);
      from += item.bytes;
    }
  }
};

}  // namespace roundel::runtime
