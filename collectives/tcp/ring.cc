#include "collectives/tcp/ring.h"

#include <algorithm>
#include <vector>

#include "collectives/tcp/relay.h"

namespace roundel::collectives::tcp {
namespace {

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

}  // namespace

void ring_allreduce(Mesh& mesh, const Reduction& reduction, const std::byte* input, std::byte* work,
                    std::byte* output, size_t count) {
  const int hosts = mesh.layout().hosts();
  const size_t work_size = size_of(working_type(reduction.input));
  const size_t output_size = size_of(reduction.output);
  const size_t each = round_up(divide_up(count, hosts), kCacheLine);
  const auto start = [&](int block) { return std::min(count, each * block); };
  const auto length = [&](int block) { return start(block + 1) - start(block); };

  // A block sets out from the host after its owner, and is complete when it has come round to the owner.
  std::vector<Hop> hops;
  hops.reserve(2 * static_cast<size_t>(hosts));
  for (int step = 2; step <= hosts; ++step) {
    const int block = host_behind(mesh, step);
    const bool completes = step == hosts;
    std::byte* target = completes ? output + start(block) * output_size : work + start(block) * work_size;
    hops.push_back({target, length(block), true, input + start(block) * work_size,
                    completes ? reduction.last() : reduction.middle()});
  }
  add_gather_hops(
      mesh, output, [&](int block) { return start(block) * output_size; }, hops);
  const int first = host_behind(mesh, 1);
  relay(mesh, {input + start(first) * work_size, length(first) * work_size}, hops);
}

void ring_allgather(Mesh& mesh, std::byte* data, std::span<const size_t> offsets) {
  std::vector<Hop> hops;
  add_gather_hops(
      mesh, data, [&](int host) { return offsets[host]; }, hops);
  const int me = mesh.layout().host();
  relay(mesh, {data + offsets[me], offsets[me + 1] - offsets[me]}, hops);
}

void ring_broadcast(Mesh& mesh, std::byte* data, size_t bytes, int root_host) {
  const Layout& layout = mesh.layout();
  if (layout.host() == root_host) return relay(mesh, {data, bytes}, {});
  const Hop hop{data, bytes, (layout.host() + 1) % layout.hosts() != root_host};
  relay(mesh, {}, {&hop, 1});
}

}  // namespace roundel::collectives::tcp
