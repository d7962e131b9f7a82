#include "runtime/generation/topology.h"

#include <map>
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
      workers_on_machine_(workers_on_machine),
      rank_info_{.rank = rank, .size = size(), .local_rank = local_rank, .cross_size = 0} {
  const std::string& own = host_of(rank).name;
  std::map<std::string_view, int> workers;
  std::vector<std::string_view> names;
  int position = 0;
  for (int run = 0; const Host& host : hosts_) {
    if (!workers.contains(host.name)) names.emplace_back(host.name);
    if (run++ == world_.host()) position = workers[own] + world_.local_index();
    workers[host.name] += host.workers;
  }
  rank_info_.local_size = workers[own];
  for (const std::string_view name : names) {
    if (name == own) rank_info_.cross_rank = rank_info_.cross_size;
    if (workers[name] > position) ++rank_info_.cross_size;
    if (workers[name] != rank_info_.local_size) is_homogeneous_ = false;
  }
}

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

std::string Topology::describe(int rank) const { return concat("rank ", rank, " on ", host_of(rank).name); }

}  // namespace roundel::runtime
