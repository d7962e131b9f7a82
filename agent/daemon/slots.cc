#include "agent/daemon/slots.h"

#include <algorithm>

#include "common/failure.h"

namespace roundel::agent {

Slots::Slots(uint32_t total, bool is_strict, std::vector<std::string> gpus)
    : total_(total), is_strict_(is_strict), gpus_(std::move(gpus)) {
  if (gpus_.size() < total_) gpus_.clear();
}

uint32_t Slots::left_for(uint64_t id) const {
  uint32_t left = total_;
  for (const auto& [other, lease] : leases_) left -= other == id ? 0 : std::min(left, lease.wish.slots);
  return left;
}

void Slots::check(uint64_t id, const Wish& wish) const {
  std::string holders;
  for (const auto& [other, lease] : leases_) {
    if (other != id) holders += concat(holders.empty() ? "" : ", ", lease.wish.slots, " by ", lease.wish.job);
  }
  if (wish.slots <= left_for(id) || (holders.empty() && !is_strict_)) return;
  const std::string want =
      concat("the job needs ", wish.slots, wish.slots == 1 ? " slot" : " slots", " on ", wish.host);
  refuse(holders.empty()
             ? concat(want, ", which has ", total_, "; ask for fewer, or raise its agent's --slots")
             : concat(want, ", but ", total_ - left_for(id), " of its ", total_, " are taken (", holders,
                      "); wait for those to end, or ask for fewer"));
}

std::string Slots::take(uint64_t id, const Wish& wish) {
  Lease lease{wish};
  if (wish.gpu_slots != 0 && !gpus_.empty()) lease.wish.slots = std::clamp(left_for(id), 1U, wish.gpu_slots);
  check(id, lease.wish);
  std::string names;
  for (size_t gpu = 0; lease.wish.slots < gpus_.size() && lease.gpus.size() < lease.wish.slots; ++gpu) {
    const auto has_it = [gpu](const auto& other) { return std::ranges::count(other.second.gpus, gpu) != 0; };
    if (std::ranges::any_of(leases_, has_it)) continue;
    lease.gpus.push_back(gpu);
    names += concat(names.empty() ? "" : ",", gpus_.at(gpu));
  }
  leases_[id] = std::move(lease);
  return names;
}

void Slots::grow(uint64_t id, uint32_t slots) {
  Lease& lease = leases_.at(id);
  if (slots <= lease.wish.slots) return;
  Wish wish = lease.wish;
  wish.slots = slots;
  if (!lease.gpus.empty()) {
    refuse("the job has only ", lease.gpus.size(), " of the GPUs of ", wish.host,
           ", so its workers there must start again to get ", slots);
  }
  check(id, wish);
  lease.wish = wish;
}

}  // namespace roundel::agent
