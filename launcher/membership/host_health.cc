#include "launcher/membership/host_health.h"

#include <algorithm>
#include <utility>

#include "common/concat.h"

namespace roundel::launcher {
namespace {

constexpr Duration kFirstReplacement{100};  // And four times as long after each strike.
constexpr Duration kFirstRetry{1'000};      // And twice as long after each loss,
constexpr Duration kLongestRetry{30'000};   // up to this.
// A host that was told to stop is about to go down, and should not take work again first.
constexpr Duration kRetryAfterDrain{60'000};
constexpr uint32_t kMostErrors = 3;
constexpr Duration kSparesStrikesLapse{10'000};

}  // namespace

void HostHealth::on_ready(uint32_t host) {
  if (was_lost_since_ready(host)) hosts_[host].losses = 0;
}

void HostHealth::on_lost(uint32_t host) {
  HostRecord& lost = hosts_[host];
  const Duration wait = std::min(kLongestRetry, kFirstRetry * (1 << std::min(lost.losses++, 10U)));
  lost.retry_at = std::max(lost.retry_at, now_ + wait);
}

void HostHealth::on_draining(uint32_t host) { hosts_[host].retry_at = now_ + kRetryAfterDrain; }

void HostHealth::on_listed_again(uint32_t host) {
  hosts_[host].retry_at = {};
  hosts_[host].losses = 0;
}

void HostHealth::on_new_machine(uint32_t host) {
  hosts_[host] = {.slots = std::move(hosts_[host].slots)};
  for (auto& [number, slot] : hosts_[host].slots) slot = {.admitted_at = slot.admitted_at};
}

void HostHealth::on_worker_started(WorkerId id) {
  if (record(id.host).slots.contains(id.slot)) hosts_[id.host].slots[id.slot].admitted_at.reset();
}

bool HostHealth::on_worker_failed(WorkerId id, std::optional<uint64_t> admitted_at, bool may_ban) {
  SlotRecord& slot = hosts_[id.host].slots[id.slot];
  const uint32_t strikes = std::min(slot.strikes + 1, kMostStrikes);
  slot = {strikes, std::max(slot.not_before, now_ + kFirstReplacement * (1 << 2 * (strikes - 1))),
          admitted_at, now_};
  if (!may_ban || policy_.on_failure != Policy::OnFailure::kBanHost) return false;
  just_banned_.push_back(id.host);
  return true;
}

void HostHealth::on_spare_killed(WorkerId id) {
  SlotRecord& slot = hosts_[id.host].slots[id.slot];
  if (now_ - slot.failed_at >= kSparesStrikesLapse) slot.strikes = 0;
}

void HostHealth::on_total_loss() {
  for (const uint32_t host : std::exchange(just_banned_, {})) pardon(host);
}

void HostHealth::on_generation_ended(uint64_t sequence) {
  has_progressed_ = sequence > highest_sequence_;
  if (has_progressed_) {
    highest_sequence_ = sequence;
    is_excused_ = true;
    lost_since_commit_.clear();
    fruitless_recoveries_ = 0;
    errors_.clear();
  }
  for (auto& [index, host] : hosts_) {
    for (auto& [number, slot] : host.slots) {
      const std::optional<uint64_t> admitted_at = std::exchange(slot.admitted_at, std::nullopt);
      if (admitted_at && sequence > *admitted_at)
        slot = {1, std::min(slot.not_before, now_), std::nullopt, slot.failed_at};
    }
  }
}

bool HostHealth::on_fallback(uint64_t sequence) {
  highest_sequence_ = sequence;
  fallbacks_ = std::exchange(fallback_sequence_, sequence) == sequence ? fallbacks_ + 1 : 1;
  return fallbacks_ > kMostFruitlessRecoveries;
}

bool HostHealth::on_error_reported(WorkerId id) {
  if (++errors_[id] < kMostErrors || errors_.size() > 1) return false;
  errors_.clear();
  return true;
}

bool HostHealth::on_recovery() {
  just_banned_.clear();
  return !std::exchange(is_excused_, false) && ++fruitless_recoveries_ > kMostFruitlessRecoveries;
}

bool HostHealth::ban_if_struck_out(WorkerId id, const std::string& name) {
  if (!record(id.host).slots.contains(id.slot)) return false;
  SlotRecord& slot = hosts_[id.host].slots[id.slot];
  // It waits until on_generation_ended() has shown whether the last worker had made a commit.
  if (slot.strikes < kMostStrikes || slot.admitted_at) return false;
  ban(id, name);
  return true;
}

bool HostHealth::may_start(WorkerId id) const {
  const std::map<uint32_t, SlotRecord>& slots = record(id.host).slots;
  const auto slot = slots.find(id.slot);
  return slot == slots.end() || (slot->second.strikes < kMostStrikes && slot->second.not_before <= now_);
}

uint32_t HostHealth::count_usable(uint32_t host, uint32_t slots) const {
  if (record(host).banned_until == Time::max()) return 0;
  for (const auto& [number, slot] : record(host).slots) slots -= slot.not_before == Time::max() ? 1 : 0;
  return slots;
}

const HostHealth::HostRecord& HostHealth::record(uint32_t host) const {
  static const HostRecord kClean;
  const auto found = hosts_.find(host);
  return found == hosts_.end() ? kClean : found->second;
}

Time HostHealth::end_of_cooldown(uint32_t host, const std::string& name) {
  if (!policy_.cooldown) return Time::max();
  const auto [least, most] = *policy_.cooldown;
  uint32_t& bans = hosts_[host].bans;
  const Duration jitter(std::hash<std::string>()(concat(name, bans)) % least.count());
  return now_ + std::min(most, least * (1 << std::min(++bans, 20U)) + jitter);
}

}  // namespace roundel::launcher
