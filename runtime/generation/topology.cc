#include "runtime/generation/topology.h"

#include <numeric>
#include <utility>

#include <algorithm>

#include "common/failure.h"

namespace roundel::runtime {
namespace {

collectives::Layout layout_of_all(const std::vector<Topology::Host>& hosts, int rank) {
  std::vector<int> sizes;
  sizes.reserve(hosts.size());
  for (const Topology::Host& host : hosts) sizes.push_back(host.workers);
  std::vector<int> ranks(std::accumulate(sizes.begin(), sizes.end(), size_t{0}));
  std::iota(ranks.begin(), ranks.end(), 0);
  return {std::move(ranks), sizes, rank};
}

}  // namespace

Topology::Topology(std::vector<Host> hosts, int rank, int local_rank, int workers_on_machine)
    : hosts_(std::move(hosts)),
      world_(layout_of_all(hosts_, rank)),
      local_rank_(local_rank),
      workers_on_machine_(workers_on_machine) {}

collectives::Layout Topology::layout_of(const std::vector<int>& ranks) const {
  std::vector<int> sizes;
  for (int host = -1; const int member : ranks) {
    if (std::exchange(host, world_.host_of(member)) != world_.host_of(member)) sizes.push_back(0);
    ++sizes.back();
  }
  return {ranks, sizes,
          static_cast<int>(std::lower_bound(ranks.begin(), ranks.end(), rank()) - ranks.begin())};
}

void Topology::check_ranks(const std::vector<int>& ranks, const std::string& what) const {
  if (ranks.empty()) refuse(what, " needs at least one rank");
  if (ranks.front() < 0 || ranks.back() >= size()) {
    refuse(what, " has rank ", ranks.front() < 0 ? ranks.front() : ranks.back(), ", but the job has ",
           list_ranks(world_.ranks()));
  }
  if (const auto twice = std::ranges::adjacent_find(ranks); twice != ranks.end())
    refuse(what, " has rank ", *twice, " twice; list each once");
}

bool Topology::is_homogeneous() const {
  return std::ranges::all_of(hosts_, [this](const Host& host) { return host.workers == local_size(); });
}

std::string Topology::describe(int rank) const { return concat("rank ", rank, " on ", host_of(rank).name); }

int Topology::hosts_with_my_local_rank(int end) const {
  int count = 0;
  for (int host = 0; host < end; ++host) count += world_.host_size(host) > world_.local_index() ? 1 : 0;
  return count;
}

}  // namespace roundel::runtime
