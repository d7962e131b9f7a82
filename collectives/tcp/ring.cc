#include "collectives/tcp/ring.h"

#include <algorithm>
#include <vector>

#include "collectives/slices.h"
#include "collectives/tcp/relay.h"

namespace roundel::collectives::tcp {
namespace {

// Of the largest block.
constexpr size_t kBulkBytes = size_t{256} << 10;

int host_behind(const Mesh& mesh, int steps) {
  const int hosts = mesh.layout().hosts();
  return (mesh.layout().host() + hosts - steps % hosts) % hosts;
}

/// Appends the hops that bring every other host's block.
template <class Offset>
void add_gather_hops(const Mesh& mesh, std::byte* data, Offset offset, std::vector<Hop>& hops) {
  const int hosts = mesh.layout().hosts();
  for (int step = 1; step < hosts; ++step) {
    const int owner = host_behind(mesh, step);
    hops.push_back({data + offset(owner), offset(owner + 1) - offset(owner), step + 1 < hosts});
  }
}

/// Appends the hops that complete this host's block, and returns what it sends first. A block sets out from
/// the host after its owner, and is complete when it has come round to the owner.
template <class Block>
std::span<const std::byte> add_reduce_hops(const Mesh& mesh, const Reduction& reduction, Block block,
                                           std::byte* output, std::vector<Hop>& hops) {
  const int hosts = mesh.layout().hosts();
  hops.reserve(2 * static_cast<size_t>(hosts));
  for (int step = 2; step <= hosts; ++step) {
    const auto [input, work, count] = block(host_behind(mesh, step));
    const bool completes = step == hosts;
    hops.push_back({completes ? output : work, count, !completes, input,
                    completes ? reduction.last() : reduction.middle()});
  }
  const RingBlock first = block(host_behind(mesh, 1));
  return {first.input, first.count * size_of(working_type(reduction.input))};
}

}  // namespace

size_t ring_block_bytes(int hosts) {
  constexpr size_t kMostSlabBytes = size_t{16} << 20;
  return std::min(size_t{512} << 10, round_up(kMostSlabBytes / hosts, kCacheLine));
}

void ring_reduce_scatter(Mesh& mesh, const Reduction& reduction, std::span<const RingBlock> blocks,
                         std::byte* output) {
  std::vector<Hop> hops;
  const auto block = [&](int host) { return blocks[host]; };
  const std::span<const std::byte> first = add_reduce_hops(mesh, reduction, block, output, hops);
  const size_t most = std::ranges::max(blocks, {}, &RingBlock::count).count;
  relay(mesh, first, hops, most * size_of(working_type(reduction.input)) >= kBulkBytes);
}

void ring_allreduce(Mesh& mesh, const Reduction& reduction, const std::byte* input, std::byte* work,
                    std::byte* output, size_t count) {
  const size_t work_size = size_of(working_type(reduction.input));
  const auto share = [&](int host) { return Slice{0, count}.share(host, mesh.layout().hosts(), kCacheLine); };
  const auto output_offset = [&](int host) { return share(host).first * size_of(reduction.output); };
  const auto block = [&](int host) {
    const Slice slice = share(host);
    return RingBlock{input + slice.first * work_size, work + slice.first * work_size, slice.count};
  };
  std::vector<Hop> hops;
  const std::span<const std::byte> first =
      add_reduce_hops(mesh, reduction, block, output + output_offset(mesh.layout().host()), hops);
  hops.back().forward = true;
  add_gather_hops(mesh, output, output_offset, hops);
  relay(mesh, first, hops, share(0).count * work_size >= kBulkBytes);
}

void ring_allgather(Mesh& mesh, std::byte* data, std::span<const size_t> offsets) {
  std::vector<Hop> hops;
  add_gather_hops(
      mesh, data, [&](int host) { return offsets[host]; }, hops);
  const int me = mesh.layout().host();
  relay(mesh, {data + offsets[me], offsets[me + 1] - offsets[me]}, hops, longest_gap(offsets) >= kBulkBytes);
}

void ring_broadcast(Mesh& mesh, std::byte* data, size_t bytes, int root_host) {
  const Layout& layout = mesh.layout();
  if (layout.host() == root_host) return relay(mesh, {data, bytes}, {});
  const Hop hop{data, bytes, (layout.host() + 1) % layout.hosts() != root_host};
  relay(mesh, {}, {&hop, 1});
}

}  // namespace roundel::collectives::tcp
