#include <algorithm>
#include <functional>
#include <utility>

#include "collectives/algorithms/algorithms.h"
#include "collectives/schedules/planner.h"
#include "collectives/shm/copy.h"

namespace roundel::collectives {
namespace {

/// Where the first of one side's buffers begins.
template <class Byte>
Byte* base_of(std::span<const SendRecv> pairs, std::span<Byte> SendRecv::*side) {
  Byte* base = nullptr;
  for (const SendRecv& pair : pairs) {
    const std::span<Byte> bytes = pair.*side;
    if (!bytes.empty() && (base == nullptr || std::less()(bytes.data(), base))) base = bytes.data();
  }
  return base;
}

Slice slice_of(std::span<const std::byte> bytes, const std::byte* base) {
  return bytes.empty() ? Slice{} : Slice{static_cast<size_t>(bytes.data() - base), bytes.size()};
}

/// As BetweenHosts takes them.
std::vector<uint64_t> lengths_on_host(Group& group, std::span<const SendRecv> pairs) {
  const size_t size = pairs.size();
  std::vector<size_t> offsets(group.layout().local_size() + 1);
  for (size_t local = 0; local < offsets.size(); ++local)
    offsets[local] = local * 2 * size * sizeof(uint64_t);
  std::vector<uint64_t> own(2 * size);
  for (size_t member = 0; member < size; ++member) {
    own[member] = pairs[member].out.size();
    own[size + member] = pairs[member].in.size();
  }
  std::vector<uint64_t> all(offsets.back() / sizeof(uint64_t));
  shm::allgather(group.local(), std::as_bytes(std::span(own)).data(),
                 reinterpret_cast<std::byte*>(all.data()), offsets);
  return all;
}

size_t longest_within_host(const Layout& layout, std::span<const uint64_t> lengths) {
  size_t longest = 0;
  for (size_t row = 0; row < lengths.size(); row += layout.size())
    longest = std::max(
        longest, std::ranges::max(lengths.subspan(row + layout.leader(layout.host()), layout.local_size())));
  return longest;
}

/// Returns a bound like `longest`, for what is left to do within the host.
size_t alltoall_with_other_hosts(Group& group, std::span<const SendRecv> pairs, size_t longest, int root) {
  static_assert(kEveryMember == schedules::kNoRoot);
  const std::byte* input = base_of(pairs, &SendRecv::out);
  std::byte* output = base_of(pairs, &SendRecv::in);
  std::vector<schedules::Pair> slices;
  slices.reserve(pairs.size());
  for (const auto& [out, in] : pairs) slices.push_back({slice_of(out, input), slice_of(in, output)});

  const schedules::Member member(group.layout(), group.layout().me());
  const schedules::AlltoallPlan plan = group.planner().plan_alltoall(longest, root);
  if (plan.hops == 0) {
    group.run(*schedules::pairwise(member, plan, std::move(slices), root), input, output);
    return longest;
  }
  const std::vector<uint64_t> lengths = lengths_on_host(group, pairs);
  schedules::BetweenHosts streams(member, plan, std::move(slices), lengths);
  if (std::cmp_greater(plan.cut.slabs, plan.cut.window)) {
    uint64_t stream = streams.longest_stream();
    auto* bytes = reinterpret_cast<std::byte*>(&stream);
    allreduce(group, {DataType::kUint64, DataType::kUint64, Operator::kMax}, bytes, bytes, 1);
    streams.drop_empty_slabs(stream);
  }
  if (plan.hops == 2) {
    group.run(*streams.announcement(), std::as_bytes(streams.sent_lengths()).data(),
              std::as_writable_bytes(streams.passing_lengths()).data());
  }
  group.run(*streams.transfer(), input, output);
  return longest_within_host(group.layout(), lengths);
}

}  // namespace

void alltoall(Group& group, std::span<const SendRecv> pairs, size_t longest, int root) {
  if (longest == 0) return;
  const Layout& layout = group.layout();
  if (layout.hosts() > 1) longest = alltoall_with_other_hosts(group, pairs, longest, root);
  if (root != kEveryMember && layout.host_of(root) != layout.host()) return;
  shm::alltoall(group.local(), pairs.subspan(layout.leader(layout.host()), layout.local_size()), longest);
}

}  // namespace roundel::collectives
