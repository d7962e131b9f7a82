#include "agent/net/links.h"

#include <algorithm>

namespace roundel::agent {

Links::Links(EventLoop& loop, Identity self, Network network, PortRange ports)
    : loop_(loop),
      self_(std::move(self)),
      listener_(loop, bind_free_port(network, ports), self_.job_token, fingerprint(self_.name),
                [this](const LinkName& link, Fd socket) { arrive(link, std::move(socket)); }) {}

void Links::begin(Generation generation) {
  generation_ = generation;
  outgoing_.clear();
  awaited_.clear();
  abandoned_.clear();
  std::erase_if(arrived_, [&](const auto& entry) { return entry.first.generation < generation; });
}

void Links::request(uint32_t rank, uint32_t peer, const Contact& host, const std::string& label,
                    OnLink on_link) {
  const LinkName link{generation_, std::min(rank, peer), std::max(rank, peer), label};
  if (rank < peer) return dial(link, host, std::move(on_link));
  const auto [first, last] = arrived_.equal_range(link);
  if (first == last) {
    awaited_.emplace(link, std::move(on_link));
  } else {
    on_link(std::move(arrived_.extract(first).mapped()), "");
  }
}

void Links::abandon(uint32_t rank) {
  abandoned_.insert(rank);
  const auto is_for_rank = [&](const auto& entry) {
    return entry.first.generation == generation_ && entry.first.accepting_rank == rank;
  };
  std::erase_if(awaited_, is_for_rank);
  std::erase_if(arrived_, is_for_rank);
  outgoing_.remove_if([&](const Outgoing& outgoing) { return outgoing.rank == rank; });
}

void Links::dial(const LinkName& link, Contact host, OnLink on_link) {
  // The launcher's order comes from other hosts' probes. What has worked from here counts for more.
  const auto good = std::find(host.addresses.begin(), host.addresses.end(), last_good_address_[host.name]);
  if (good != host.addresses.end()) std::rotate(host.addresses.begin(), good, good + 1);

  const auto outgoing = outgoing_.emplace(outgoing_.end());
  outgoing->rank = link.dialling_rank;
  auto on_done = [this, outgoing, id = host.name, on_link = std::move(on_link)](Dial::Result result) {
    outgoing_.erase(outgoing);
    if (result.socket) last_good_address_[id] = result.proven.front();
    on_link(std::move(result.socket), result.error);
  };
  outgoing->dial.emplace(loop_, self_, std::move(host), link, std::move(on_done));
}

void Links::arrive(const LinkName& link, Fd socket) {
  if (link.generation < generation_) return;
  if (link.generation == generation_ && abandoned_.contains(link.accepting_rank)) return;
  const auto [first, last] = awaited_.equal_range(link);
  if (first == last) {
    arrived_.emplace(link, std::move(socket));
  } else {
    awaited_.extract(first).mapped()(std::move(socket), "");
  }
}

}  // namespace roundel::agent
