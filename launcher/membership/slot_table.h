#pragma once

#include "launcher/membership/actions.h"
#include "launcher/membership/host_health.h"
#include "launcher/membership/verdict.h"

namespace roundel::launcher {

/// Where a slot's worker is: there is none, it is outside any generation, waits at the rendezvous, or is in
/// one.
enum class Standing { kEmpty, kOutside, kWaiting, kMember };
/// The next generation waits for a veteran, takes a newcomer in if it is there, and has no room for the
/// third.
enum class Role { kVeteran, kNewcomer, kDismissed };
/// Of a host's agent.
enum class Presence { kAbsent, kConnecting, kReady, kClosing };

/// A slot's worker, or its last one.
struct WorkerState {
  Standing standing = Standing::kEmpty;  ///< Set through SlotTable::move() alone, like the next.
  Role role = Role::kNewcomer;
  uint64_t batch = 0;
  uint32_t rank = 0;
  uint32_t tag = 0;                             ///< Of its output.
  Verdict::Blame blame = Verdict::Blame::kOwn;  ///< What it would bear if it failed now.
  std::string context;                          ///< Why that is less than kOwn.
  event::Progress progress;                     ///< As of its latest Arrived.
  std::optional<uint64_t> admitted_at;  ///< The newest commit's sequence when it first became a member.
  bool holds_commit = false;
  bool is_spare = false;      ///< A newcomer for which the job had no rank when it last looked.
  bool has_finished = false;  ///< Its elastic function.
  bool has_failed = false;    ///< Its program, whatever a script around that will say.
  Duration awaited_for{};  ///< As a newcomer since its start, and as a veteran by others at the rendezvous.
};

struct HostState {
  std::string name;
  std::string rack;
  uint32_t slots = 0;
  std::vector<WorkerState> workers;       ///< By slot. It never shrinks, but `slots` may.
  Presence presence = Presence::kAbsent;  ///< Set through SlotTable::set_presence() alone.
  bool listed = true;
  bool counts_gpus = false;  ///< Its slots are known once it is ready.
  bool lost = false;
  bool draining = false;
  bool cordoned = false;
  std::string incarnation;
  uint64_t seniority = 0;       ///< Orders the hosts of the ring, from 1; 0 outside it.
  std::vector<uint32_t> ranks;  ///< As in Host.

  void set_slots(uint32_t count) {
    slots = count;
    if (workers.size() < count) workers.resize(count);
  }
};

/// Every host's slots and the workers in them, with running totals. It decides nothing.
class SlotTable {
 public:
  struct Counts {
    uint32_t connecting = 0;  ///< Hosts. The rest are workers.
    uint32_t running = 0;
    uint32_t veterans = 0;
    uint32_t awaited = 0;   ///< Veterans that are not waiting.
    uint32_t starting = 0;  ///< Newcomers that are not waiting.
    uint32_t standby = 0;   ///< Newcomers that are.

    [[nodiscard]] uint32_t waiting_veterans() const { return veterans - awaited; }
  };

  explicit SlotTable(const HostHealth& health) : health_(health) {}

  [[nodiscard]] const Counts& counts() const { return counts_; }
  [[nodiscard]] WorkerState& operator[](WorkerId id) { return hosts[id.host].workers[id.slot]; }
  /// Null unless the worker has been started and has not ended.
  [[nodiscard]] WorkerState* find_running(WorkerId id);
  [[nodiscard]] std::vector<WorkerId> running() const;
  /// Whether the job wants workers on that host.
  [[nodiscard]] bool is_wanted(uint32_t host) const;
  [[nodiscard]] bool is_leaving(WorkerId id) const {
    return !is_wanted(id.host) || id.slot >= hosts[id.host].slots;
  }
  /// "rank 2 on gpu1", "the newcomer in slot 0 on gpu1", or the same for a spare.
  [[nodiscard]] std::string name_of(WorkerId id) const;
  /// For the first few of them.
  [[nodiscard]] action::ShowStacks show_stacks(const std::vector<WorkerId>& workers) const;
  /// Whether a worker holds a commit for which `is_excluded` is false.
  [[nodiscard]] bool has_holder_besides(const std::function<bool(WorkerId)>& is_excluded) const;
  /// Of the waiting workers, that of one with the newest commit. Null if none holds any.
  [[nodiscard]] const event::Progress* find_newest_progress() const;
  /// Whether the state is known to outlast those workers. Only workers that wait have said which parts of a
  /// partitioned one they hold.
  [[nodiscard]] bool can_do_without(const std::function<bool(WorkerId)>& is_excluded) const;
  /// Those workers in rank order, as order_ring() gives it.
  [[nodiscard]] std::vector<action::Form::Member> arrange(const std::vector<WorkerId>& workers,
                                                          std::optional<WorkerId> first) const;

  void move(WorkerState& worker, Standing standing, std::optional<Role> role = std::nullopt);
  void set_presence(HostState& host, Presence presence);

  std::vector<HostState> hosts;
  Stage stage = Stage::kAnyCall;          ///< The furthest that the job's veterans have come.
  Stage current_stage = Stage::kAnyCall;  ///< The same, since they have last started all together.
  bool keeps_ranks = false;               ///< The state is partitioned.

 private:
  const HostHealth& health_;
  Counts counts_;
};

}  // namespace roundel::launcher
