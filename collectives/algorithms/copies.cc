#include "collectives/algorithms/algorithms.h"
#include "collectives/schedules/planner.h"
#include "collectives/shm/copy.h"

namespace roundel::collectives {

void broadcast(Group& group, const std::byte* input, std::byte* output, size_t bytes, int root) {
  if (bytes == 0) return;
  const Layout& layout = group.layout();
  if (layout.me() != root) input = nullptr;
  if (bytes <= group.inline_limit()) {
    group.exchange(0, {InlinePayload::Kind::kSpread, input, output, bytes});
  } else if (layout.hosts() == 1) {
    shm::broadcast(group.local(), input, output, bytes, root);
  } else {
    group.run(*group.planner().broadcast(layout.me(), bytes, root), input, output);
  }
}

void allgather(Group& group, const std::byte* input, std::byte* output, std::span<const size_t> offsets) {
  const Layout& layout = group.layout();
  if (offsets.back() == 0) return;
  if (longest_gap(offsets) <= group.gather_limit()) {
    group.exchange(0, {InlinePayload::Kind::kGather, input, nullptr,
                       between(offsets, layout.me(), layout.me() + 1).count});
    for (size_t member = 0; const std::span<const std::byte> each : group.gathered())
      copy_bytes(output + offsets[member++], each.data(), each.size());
  } else if (layout.hosts() == 1) {
    shm::allgather(group.local(), input, output, offsets);
  } else {
    group.run(*group.planner().allgather(layout.me(), offsets), input, output);
  }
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
