#include "launcher/hosts/shared_machines.h"

#include <algorithm>
#include <span>

#include "common/concat.h"
#include "control/interfaces.h"

namespace roundel::launcher {

std::vector<uint32_t> SharedMachines::enter(uint32_t host, Entry entry) {
  adopt(host, std::move(entry));
  hosts_.at(host).is_accepted = false;
  waiting_.insert(std::ranges::upper_bound(waiting_, host), host);
  std::vector<uint32_t> to_ask = neighbours(host);
  if (!to_ask.empty()) to_ask.push_back(host);
  std::erase_if(to_ask, [this](uint32_t each) { return hosts_.at(each).is_asked; });
  for (const uint32_t each : to_ask) hosts_.at(each).is_asked = true;
  return to_ask;
}

void SharedMachines::adopt(uint32_t host, Entry entry) {
  forget(host);
  // Loopback addresses are the way to make several hosts of one machine on purpose.
  if (is_loopback(entry.name)) entry.machine.clear();
  if (!entry.machine.empty()) by_machine_.emplace(entry.machine, host);
  hosts_.emplace(host, Known{std::move(entry), true});
}

void SharedMachines::note_gpus(uint32_t host, Gpus gpus) {
  if (hosts_.contains(host)) hosts_.at(host).gpus = std::move(gpus);
}

void SharedMachines::forget(uint32_t host) {
  if (hosts_.erase(host) == 0) return;
  std::erase(waiting_, host);
  std::erase_if(by_machine_, [host](const auto& each) { return each.second == host; });
}

std::vector<uint32_t> SharedMachines::neighbours(uint32_t host) const {
  std::vector<uint32_t> others;
  for (auto [each, end] = by_machine_.equal_range(hosts_.at(host).machine); each != end; ++each) {
    if (each->second != host) others.push_back(each->second);
  }
  return others;
}

std::optional<SharedMachines::Ruling> SharedMachines::next_ruling() {
  const auto has_answered = [this](uint32_t host) { return hosts_.at(host).gpus.has_value(); };
  const auto next = std::ranges::find_if(waiting_, [&](uint32_t host) {
    const std::vector<uint32_t> others = neighbours(host);
    return others.empty() || (has_answered(host) && std::ranges::all_of(others, has_answered));
  });
  if (next == waiting_.end()) return std::nullopt;
  Ruling ruling = rule(*next);
  waiting_.erase(next);
  hosts_.at(ruling.host).is_accepted = true;
  if (!ruling.refusal.empty()) forget(ruling.host);
  return ruling;
}

SharedMachines::Ruling SharedMachines::rule(uint32_t host) const {
  const auto in_use = [](const Known& known) {
    const std::vector<std::string>& uuids = known.gpus.value().uuids;
    return std::span(uuids).first(std::min<size_t>(known.slots, uuids.size()));
  };
  Ruling ruling{host};
  const Known& own = hosts_.at(host);
  for (const uint32_t neighbour : neighbours(host)) {
    const Known& other = hosts_.at(neighbour);
    if (!other.is_accepted || own.gpus.value().may_share || other.gpus.value().may_share) continue;
    const std::string both = concat(hosts_.at(std::min(host, neighbour)).name, " and ",
                                    hosts_.at(std::max(host, neighbour)).name, " are one machine");
    const auto ours = in_use(own);
    const auto theirs = in_use(other);
    if (const auto shared = std::ranges::find_first_of(ours, theirs); shared != ours.end()) {
      (are_pods_ ? ruling.warning : ruling.refusal) = concat(
          both, ", and a worker of each would take ", *shared, ". ",
          are_listed_ ? "List it once, with all of its slots" : "Start one there, with all of the workers",
          ", or give each its own CUDA_VISIBLE_DEVICES. If the job uses no GPU, or shares them on purpose, "
          "set ROUNDEL_SHARE_GPUS=1");
      return ruling;
    }
    if (are_listed_ && ours.empty() && theirs.empty() && own.addresses == other.addresses) {
      ruling.warning =
          concat(both,
                 ", which counts as two hosts: a worker of each has local rank 0, and they share "
                 "no memory. List it once, with all of its slots");
    }
  }
  return ruling;
}

}  // namespace roundel::launcher
