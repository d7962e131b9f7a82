#pragma once

#include <map>
#include <set>
#include <string>

#include "launcher/membership/events.h"
#include "launcher/membership/policy.h"

namespace roundel::launcher {

/// Decides which hosts and slots may be used, from how they have failed. Evidence goes in through the on_
/// functions, and those that return true ask for the host's eviction. Does no I/O and reads no clock.
///
/// A lost host is dialled again, and a failed worker replaced, after an exponential back-off. Each such
/// worker is a strike against its slot, and kMostStrikes in a row get the slot banned. A ban lasts for good,
/// unless the policy has a cooldown.
class HostHealth {
 public:
  static constexpr uint32_t kMostStrikes = 5;
  static constexpr uint32_t kMostFruitlessRecoveries = 10;

  explicit HostHealth(const Policy& policy) : policy_(policy) {}

  /// For the calls that follow.
  void set_time(Time now) { now_ = now; }

  void on_ready(uint32_t host);
  void on_lost(uint32_t host);
  void on_draining(uint32_t host);
  void on_listed_again(uint32_t host);
  /// Another machine has taken the host's name, and bears no blame.
  void on_new_machine(uint32_t host);

  void on_worker_started(WorkerId id);
  /// `admitted_at` is the newest commit's sequence when the worker first became a member, if it ever did.
  [[nodiscard]] bool on_worker_failed(WorkerId id, std::optional<uint64_t> admitted_at, bool may_ban = true);
  /// Before that, for a spare that was killed from outside while the job trained. It has no commit to show
  /// for itself, so the slot's earlier strikes lapse with time instead.
  void on_spare_killed(WorkerId id);
  /// Something outside the program has taken the worker. If that is news since the last commit, the recovery
  /// does not count as fruitless: a burst of such losses ends by itself.
  void on_worker_lost(WorkerId id) { is_excused_ = lost_since_commit_.insert(id).second || is_excused_; }
  /// Every worker has failed, which says little of their hosts.
  void on_total_loss();
  /// A generation has ended with this newest commit. A worker that has made one since its admission counts as
  /// its slot's first strike.
  void on_generation_ended(uint64_t sequence);
  /// The job has lost a part of its state, and gone back to that checkpoint. Returns whether it has done so
  /// too often, and should give up.
  [[nodiscard]] bool on_fallback(uint64_t sequence);
  /// That generation has ended with an error of this member's, which has survived it. Returns whether it
  /// alone has done so too often, and should be replaced.
  [[nodiscard]] bool on_error_reported(WorkerId id);
  /// The next generation of a job with a state is about to form. Returns whether the job should give up.
  [[nodiscard]] bool on_recovery();

  /// Carries an eviction out. The host's `name` seeds the cooldown's jitter, here and below.
  void ban(uint32_t host, const std::string& name) {
    hosts_[host].banned_until = end_of_cooldown(host, name);
  }
  void ban(WorkerId id, const std::string& name) {
    hosts_[id.host].slots[id.slot] = {0, end_of_cooldown(id.host, name)};
  }
  void pardon(uint32_t host) { hosts_[host].banned_until = {}; }
  /// Returns whether it has banned the slot just now.
  [[nodiscard]] bool ban_if_struck_out(WorkerId id, const std::string& name);

  /// Whether the generation that has ended last had made a commit that is newer than all before.
  [[nodiscard]] bool has_progressed() const { return has_progressed_; }
  [[nodiscard]] bool is_banned(uint32_t host) const { return record(host).banned_until > now_; }
  [[nodiscard]] bool was_lost_since_ready(uint32_t host) const { return record(host).losses != 0; }
  [[nodiscard]] bool may_dial(uint32_t host) const { return record(host).retry_at <= now_; }
  [[nodiscard]] bool may_start(WorkerId id) const;
  /// How many of the host's `slots` are not banned for good.
  [[nodiscard]] uint32_t count_usable(uint32_t host, uint32_t slots) const;

 private:
  struct SlotRecord {
    uint32_t strikes = 0;
    Time not_before;                      ///< For its next worker.
    std::optional<uint64_t> admitted_at;  ///< Of its failed worker, until that one's generation has ended.
    Time failed_at{};
  };
  struct HostRecord {
    uint32_t losses = 0;  ///< Since it was last ready.
    Time retry_at;
    uint32_t bans = 0;  ///< Of the host and of its slots.
    Time banned_until;
    std::map<uint32_t, SlotRecord> slots;  ///< Those at which a worker has failed.
  };

  [[nodiscard]] const HostRecord& record(uint32_t host) const;
  [[nodiscard]] Time end_of_cooldown(uint32_t host, const std::string& name);

  Policy policy_;
  Time now_;
  std::map<uint32_t, HostRecord> hosts_;  ///< A host that has always been well needs none.
  std::vector<uint32_t> just_banned_;     ///< For a worker's failure, since the last generation has formed.
  uint64_t highest_sequence_ = 0;
  bool has_progressed_ = false;
  uint64_t fallback_sequence_ = 0;
  uint32_t fallbacks_ = 0;  ///< To that checkpoint.

  // Since the last new commit.
  std::set<WorkerId> lost_since_commit_;
  bool is_excused_ = false;
  uint32_t fruitless_recoveries_ = 0;
  std::map<WorkerId, uint32_t> errors_;
};

}  // namespace roundel::launcher
