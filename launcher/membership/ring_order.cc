#include "launcher/membership/ring_order.h"

#include <algorithm>
#include <map>
#include <tuple>

namespace roundel::launcher {

std::vector<action::Form::Member> order_ring(std::vector<RingCandidate> candidates,
                                             std::optional<WorkerId> first) {
  const auto place = [&](const RingCandidate& each) {
    return std::tuple(!first || each.worker.host != first->host, each.seniority, each.worker.host,
                      each.worker != first, each.worker.slot);
  };
  std::ranges::sort(candidates, {}, place);

  // A rack stands where its first host does.
  std::vector<std::vector<action::Form::Member>> groups;
  std::map<std::string_view, size_t> group_of_rack;
  for (const auto& [worker, seniority, rack] : candidates) {
    const bool same_host = !groups.empty() && groups.back().back().host == worker.host;
    size_t group = same_host ? groups.size() - 1 : groups.size();
    if (!rack.empty()) group = group_of_rack.try_emplace(rack, group).first->second;
    if (group == groups.size()) groups.emplace_back();
    if (groups[group].empty() || groups[group].back().host != worker.host)
      groups[group].push_back({worker.host, {}});
    groups[group].back().slots.push_back(worker.slot);
  }
  std::vector<action::Form::Member> ring;
  for (auto& group : groups) std::ranges::move(group, std::back_inserter(ring));
  return ring;
}

}  // namespace roundel::launcher
