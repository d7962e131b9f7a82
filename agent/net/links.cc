#include "agent/net/links.h"

#include <algorithm>

namespace roundel::agent {
namespace {

constexpr size_t kMostDialSockets = 512;
constexpr Duration kFirstRetryPause{20};
constexpr Duration kLongestRetryPause{1'000};

}  // namespace

// The listener takes a quarter of the descriptors, which leaves an eighth for the rest of the agent.
Links::Links(EventLoop& loop, Identity self, Network network, PortRange ports, size_t descriptors)
    : loop_(loop),
      self_(std::move(self)),
      most_dial_sockets_(std::clamp<size_t>(descriptors / 8, 1, kMostDialSockets)),
      most_arrived_(descriptors / 2),
      listener_(loop, bind_free_port(network, ports), self_.job_token, fingerprint(self_.name),
                std::bind_front(&Links::arrive, this), std::bind_front(&Links::has_room, this)) {}

void Links::begin(Generation generation) {
  generation_ = generation;
  for (Dials* dials : {&queued_, &dialling_, &pausing_}) dials->clear();
  awaited_.clear();
  abandoned_.clear();
  std::erase_if(arrived_, [&](const auto& entry) { return entry.first.generation < generation; });
}

void Links::request(uint32_t rank, uint32_t peer, const Contact& host, const std::string& label,
                    OnLink on_link) {
  const LinkName link{generation_, std::min(rank, peer), std::max(rank, peer), label};
  if (rank < peer) {
    queued_.emplace_back(link, host, std::move(on_link));
    return start_dials();
  }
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
  for (Dials* dials : {&queued_, &dialling_, &pausing_})
    dials->remove_if([&](const Outgoing& outgoing) { return outgoing.link.dialling_rank == rank; });
  start_dials();
}

void Links::start_dials() {
  // A dial that gets no answer tries all of its host's addresses at once.
  size_t sockets = 0;
  for (const Outgoing& outgoing : dialling_) sockets += outgoing.host.addresses.size();
  while (!queued_.empty() && sockets < most_dial_sockets_) {
    const auto outgoing = queued_.begin();
    sockets += outgoing->host.addresses.size();
    dialling_.splice(dialling_.end(), queued_, outgoing);
    // The launcher's order comes from other hosts' probes. What has worked from here counts for more.
    std::vector<std::string>& addresses = outgoing->host.addresses;
    const auto good = std::ranges::find(addresses, last_good_address_[outgoing->host.name]);
    if (good != addresses.end()) std::rotate(addresses.begin(), good, good + 1);
    outgoing->dial.emplace(loop_, self_, outgoing->host, outgoing->link,
                           std::bind_front(&Links::dialled, this, outgoing));
  }
}

void Links::dialled(Dials::iterator outgoing, Dial::Result result) {
  // A host that defers is healthy, however late its worker is.
  if (result.setback == Dial::Setback::kDeferred) outgoing->failing_since.reset();
  if (result.setback == Dial::Setback::kCrowded && !outgoing->failing_since)
    outgoing->failing_since = steady_now();
  if (result.setback != Dial::Setback::kNone &&
      time_since(outgoing->failing_since.value_or(steady_now())) < self_.link_timeout) {
    pausing_.splice(pausing_.end(), dialling_, outgoing);
    outgoing->pause = std::clamp(2 * outgoing->pause, kFirstRetryPause, kLongestRetryPause);
    outgoing->retry.emplace(loop_).start(outgoing->pause, [this, outgoing] {
      queued_.splice(queued_.end(), pausing_, outgoing);
      start_dials();
    });
    return start_dials();
  }
  if (result.socket) last_good_address_[outgoing->host.name] = result.proven.front();
  const OnLink on_link = std::move(outgoing->on_link);
  dialling_.erase(outgoing);
  start_dials();
  on_link(std::move(result.socket), result.error);
}

bool Links::has_room(const LinkName& link) const {
  return arrived_.size() < most_arrived_ || awaited_.contains(link) ||
         link == formation_link(link.generation);
}

void Links::arrive(const LinkName& link, Fd socket) {
  if (link == formation_link(link.generation)) return formations_.serve(link.generation, std::move(socket));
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
