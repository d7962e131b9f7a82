#include "runtime/engine/execution/batch.h"

#include <numeric>
#include <utility>

namespace roundel::runtime {

std::vector<collectives::Slice> Workspace::blocks(std::span<const size_t> lengths) const {
  std::vector<size_t> starts(lengths.size());
  for (size_t member = 0; member < lengths.size(); ++member)
    starts[traits.position_of(member)] = lengths[member];
  std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), size_t{0});
  std::vector<collectives::Slice> slices(lengths.size());
  for (size_t member = 0; member < lengths.size(); ++member)
    slices[member] = {starts[traits.position_of(member)], lengths[member]};
  return slices;
}

std::vector<uint64_t> Workspace::gather_numbers(std::span<const uint64_t> values) {
  if (!std::exchange(has_gathered, false)) return collectives::gather_numbers(group, values);
  std::vector<uint64_t> all(layout().size() * values.size());
  for (uint64_t* to = all.data(); const std::span<const std::byte> each : group.gathered()) {
    std::memcpy(to, each.data(), values.size_bytes());
    to += values.size();
  }
  return all;
}

void Workspace::exchange(Item& item, std::span<const collectives::SendRecv> pairs, size_t longest, int root) {
  if (item.type().on_gpu) return gpu->plan().alltoall(pairs);
  during(Trace::Phase::kTransfer, {&item, 1}, [&] { collectives::alltoall(group, pairs, longest, root); });
}

void Workspace::allocate_output(Item& item, size_t rows) {
  TensorType output = item.type();
  output.shape[0] = static_cast<int64_t>(rows);
  item.bytes = output.bytes();
  if (item.operation->stand_in) return;
  during(Trace::Phase::kAllocate, {&item, 1},
         [&] { item.buffers().output = item.operation->allocate(*item.operation, item.index, output); });
  if (output.on_gpu && item.bytes != 0) gpu->add_output(item.buffers());
}

}  // namespace roundel::runtime
