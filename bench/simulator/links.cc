#include "bench/simulator/links.h"

#include <algorithm>

#include "bench/simulator/value.h"
#include "common/concat.h"

namespace roundel::simulator {
namespace {

std::vector<int> distinct(std::vector<int> members) {
  std::ranges::sort(members);
  members.erase(std::unique(members.begin(), members.end()), members.end());
  return members;
}

}  // namespace

const Links::Peers& Links::add(std::span<const std::unique_ptr<Schedule>> schedules) {
  const LinkSet name = schedules[0]->link_set();
  Peers peers;
  for (const std::unique_ptr<Schedule>& schedule : schedules) {
    if (schedule->link_set() != name) throw Fault("members name different LinkSets");
    peers.push_back(distinct(schedule->peers()));
  }
  for (int member = 0; member < layout_.size(); ++member) {
    for (const int peer : peers[member]) {
      if (peer < 0 || peer >= layout_.size() || layout_.host_of(peer) == layout_.host_of(member))
        throw Fault(concat("member ", member, " lists ", peer, ", which is on no other host"));
      if (!std::ranges::binary_search(peers[peer], member))
        throw Fault(concat("member ", member, " lists ", peer, " one-sidedly"));
    }
  }
  const Peers& known = sets_.try_emplace(name, peers).first->second;
  if (known != peers) throw Fault("equal LinkSets have different peers");
  return known;
}

size_t Links::most() const {
  size_t most = 0;
  for (int member = 0; member < layout_.size(); ++member) {
    std::vector<int> all;
    for (const auto& [name, peers] : sets_) all.insert(all.end(), peers[member].begin(), peers[member].end());
    most = std::max(most, distinct(std::move(all)).size());
  }
  return most;
}

}  // namespace roundel::simulator
