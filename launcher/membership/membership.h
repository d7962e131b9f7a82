#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "control/event_loop.h"
#include "launcher/hosts/host_list.h"
#include "launcher/membership/actions.h"
#include "launcher/membership/events.h"
#include "launcher/membership/policy.h"
#include "launcher/membership/verdict.h"

namespace roundel::launcher {

/// Decides who is in the job, and when and how it ends. Does no I/O and reads no clock.
///
/// The members of a generation are its veterans. The next one forms once each of them has ended or is waiting
/// for it, so workers may init and shut down any number of times. Newcomers are never waited for: they are
/// taken in if they are there. A static job needs all of its workers, so once one has ended no generation can
/// form, and a failure stops it. Events that are stale, repeated, or from a lost host change nothing.
///
/// membership.cc has the workers' lives and the job's end, staffing.cc the hosts and the starting of workers,
/// and forming.cc the generations.
class Membership {
 public:
  struct Settings {
    uint64_t epoch = 1;
    Duration host_timeout{60'000};
    Duration total_silence_timeout{60'000};  ///< If all hosts are silent, the fault is likelier to be ours.
    Policy policy{};
    bool has_peers = false;  ///< Other launchers may have come before this one, and may follow it.
  };

  /// The agents of `hosts` are being reached. Events name a host by its index here.
  Membership(const std::vector<Host>& hosts, Settings settings);

  [[nodiscard]] std::vector<Action> on(const Event& event, Time now);

  /// Final once Finish has been returned, unless a host is lost or the launcher fails after that.
  [[nodiscard]] const Verdict& verdict() const { return verdict_; }

  /// In the latest generation, or the one that the worker was started for. None for a newcomer.
  [[nodiscard]] std::optional<uint32_t> rank_of(WorkerId id) const;

  /// A running worker, for a person to look at.
  struct Sighting {
    WorkerId id;
    std::optional<uint32_t> rank;
    uint32_t tag = 0;
    const char* state = "";  ///< "starting", "joining", "running" or "leaving".
    bool is_member = false;
  };
  [[nodiscard]] std::vector<Sighting> look() const;

  /// Why the host cannot be excused. Empty if it can.
  [[nodiscard]] std::string objection_to_excusing(uint32_t host) const;

 private:
  enum class Phase { kPreparing, kRunning, kStopping, kFinished };
  enum class Standing { kEmpty, kOutside, kWaiting, kMember };
  enum class Role { kVeteran, kNewcomer, kDismissed };
  enum class Presence { kAbsent, kConnecting, kReady, kClosing };

  /// A slot, and the worker in it.
  struct Worker {
    Standing standing = Standing::kEmpty;  ///< Set through move() alone, like the next.
    Role role = Role::kNewcomer;
    uint64_t batch = 0;
    uint32_t rank = 0;
    uint32_t tag = 0;                             ///< Of its output.
    Verdict::Blame blame = Verdict::Blame::kOwn;  ///< What it would bear if it failed now.
    std::string context;                          ///< Why that is less than kOwn.
    event::Progress progress;                     ///< As of its latest Joined.

    // These outlive the worker.
    std::optional<uint64_t> admitted_at;  ///< The newest commit's sequence when it first became a member.
    uint32_t strikes = 0;                 ///< Workers that have failed here with no commit to their name.
    bool failed = false;
    Time not_before;  ///< For the next worker.
  };

  struct HostState {
    std::string name;
    std::string rack;
    uint32_t slots = 0;
    std::vector<Worker> workers;  ///< By slot. It never shrinks, but `slots` may.
    Presence presence = Presence::kAbsent;
    std::optional<Time> last_heard;
    bool listed = true;
    bool counts_gpus = false;  ///< Its slots are known once it is ready.
    bool lost = false;
    bool draining = false;
    bool excused = false;
    std::string incarnation;
    uint32_t losses = 0;  ///< Since it was last ready.
    Time retry_at;
    uint32_t bans = 0;
    Time banned_until;
    uint64_t seniority = 0;  ///< Its place among the hosts of the ring; 0 outside it.
  };

  struct Departure {
    WorkerId worker;
    std::string reason;
  };

  /// How many workers that are running are in each state.
  struct Counts {
    uint32_t running = 0;
    uint32_t veterans = 0;
    uint32_t awaited = 0;   ///< Veterans that are not waiting.
    uint32_t starting = 0;  ///< Newcomers that are not waiting.
    uint32_t standby = 0;   ///< Newcomers that are.
  };

  // membership.cc
  void handle(const event::Left& left);
  void handle(const event::Ended& ended);
  void handle(const event::Fault& fault);
  void handle(const event::Stalled& stalled);
  void handle(const event::Interrupted& interrupted);
  /// Null unless the worker has been started and has not ended.
  [[nodiscard]] Worker* find_running(WorkerId id);
  void move(Worker& worker, Standing standing, std::optional<Role> role = std::nullopt);
  void blame(Verdict& verdict, const Worker& worker, const event::Ended& ended) const;
  void note_stopped(WorkerId id, const Worker& worker);
  /// Whether the job would go on after a loss now.
  [[nodiscard]] bool tolerates_loss() const;
  void survive(const std::string& reason);
  void succeed(const std::string& reason);
  void give_up(const std::string& reason);
  void stop(action::Stop order);
  template <class Visit>
  void for_each_running(Visit visit) {
    for (uint32_t host = 0; host < hosts_.size(); ++host) {
      for (uint32_t slot = 0; slot < hosts_[host].workers.size(); ++slot) {
        if (Worker* worker = find_running({host, slot})) visit(WorkerId{host, slot}, *worker);
      }
    }
  }

  // staffing.cc
  void handle(const event::Heard& heard);
  void handle(const event::Settled& settled);
  void handle(const event::Listed& listed);
  void handle(const event::HostReady& ready);
  void handle(const event::HostDraining& draining);
  void handle(const event::HostExcused& excused);
  void handle(const event::HostDone& done);
  void handle(const event::HostLost& lost);
  void handle(const event::HostGone& gone);
  void handle(const event::Tick& tick);
  void forgive(HostState& host);
  void set_presence(HostState& host, Presence presence);
  void set_slots(HostState& host, uint32_t slots);
  [[nodiscard]] bool cannot_start() const;
  void drop_silent_hosts();
  void penalise(WorkerId id);
  void ban(uint32_t index);
  [[nodiscard]] bool is_set_aside(WorkerId id);
  [[nodiscard]] Time end_of_cooldown(HostState& host) const;
  [[nodiscard]] bool is_leaving(WorkerId id) const;
  [[nodiscard]] uint32_t count_usable_slots() const;
  void let_go(uint32_t host, const std::string& why);
  void restart(const std::string& reason);
  void staff();
  void reach_and_release_hosts();
  [[nodiscard]] bool may_start(uint32_t free_slots);
  void start(const std::vector<WorkerId>& fresh);
  void lack_slots(uint32_t have, uint32_t need);

  // forming.cc
  void handle(const event::Joined& joined);
  void handle(const event::Resumed& resumed);
  void handle(const event::Inherited& inherited);
  void handle(const event::Reconsidered& reconsidered);
  void advance();
  [[nodiscard]] std::optional<WorkerId> find_newest_holder();
  [[nodiscard]] bool learn_from_last_generation(const Commit& newest);
  void try_to_form();
  [[nodiscard]] std::vector<action::Form::Member> arrange(const std::vector<WorkerId>& workers,
                                                          std::optional<WorkerId> first) const;
  void form(std::vector<action::Form::Member> ring);
  void note_change(const std::string& what, bool is_failure = false);
  void report_change(const std::string& resumption, uint64_t nccl_ms = 0);
  void refuse(WorkerId id);
  void dismiss(WorkerId id, const std::string& reason);
  void close_doors(const std::string& reason);
  void announce_departure(WorkerId id, const std::string& reason, bool orderly);

  Settings settings_;
  Policy policy_;
  std::vector<HostState> hosts_;
  Phase phase_ = Phase::kPreparing;
  bool may_inherit_ = settings_.has_peers;  ///< If so, the size to start with may turn out not to matter.
  std::optional<event::HostLost> last_loss_;
  uint32_t connecting_ = 0;
  Counts counts_;
  bool needs_staffing_ = false;       ///< At the end of the event in hand, and not only at the next tick.
  std::optional<Time> enough_since_;  ///< There have been enough slots to start.
  std::optional<Time> short_since_;   ///< There have been too few.
  Time told_of_lack_;                 ///< The `short_since_` that the log has mentioned.
  uint64_t batches_ = 0;
  uint32_t restarts_ = 0;
  bool restarting_ = false;

  Generation generation_;                     ///< The latest; none before the first.
  uint32_t size_ = 0;                         ///< Its number of workers.
  std::optional<Departure> first_departure_;  ///< From it.
  bool failure_announced_ = false;            ///< It has had an Abort that is not orderly.
  bool change_wanted_ = false;                ///< Some of its members are to leave.
  bool change_announced_ = false;
  std::optional<Time> standby_since_;
  std::optional<Departure> fault_;  ///< A member's report that ended it, with nobody dead.
  uint32_t fruitless_faults_ = 0;   ///< Generations in a row that ended so, with no commit.
  Commit newest_;                   ///< That any worker has spoken of.
  Verdict trouble_;                 ///< Its failures, which count if it turns out to be the last.

  /// What has happened since the last line of the log.
  struct Changes {
    std::string first;
    uint32_t more = 0;
    Time since;
    uint32_t steps_lost = 0;
    bool has_failure = false;
  };
  std::optional<Changes> changes_;

  std::string closed_because_;       ///< Once set, no generation can form and nobody is waiting.
  bool succeeding_ = false;          ///< A worker has reached the end of its program.
  std::optional<WorkerId> awaited_;  ///< It left, and the job is stopping because others then failed.
  Verdict verdict_;

  Time now_;
  std::optional<Time> last_tick_;
  std::optional<Time> last_total_silence_;
  std::vector<Action> actions_;  ///< Of the event in hand.
};

}  // namespace roundel::launcher
