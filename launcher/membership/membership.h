#pragma once

#include "launcher/hosts/host_list.h"
#include "launcher/membership/failure_detector.h"
#include "launcher/membership/staffing.h"

namespace roundel::launcher {

/// Decides who is in the job, and when and how it ends. It is a pure state machine: on() takes an event of
/// events.h and the time, and returns the actions of actions.h. Events that are stale, repeated, or from a
/// lost host change nothing.
///
/// This class records each event and passes it to the parts below, each of which uses only those declared
/// before it.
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
  Membership(const Membership&) = delete;
  Membership& operator=(const Membership&) = delete;

  [[nodiscard]] std::vector<Action> on(const Event& event, Time now);

  /// Final once Finish has been returned, unless a host is lost or the launcher fails after that.
  [[nodiscard]] const Verdict& verdict() const { return lifecycle_.verdict(); }

  /// In the latest generation, or the one that the worker was started for. None for a newcomer.
  [[nodiscard]] std::optional<uint32_t> rank_of(WorkerId id) const;

  /// A running worker, for `roundel status`.
  struct WorkerStatus {
    WorkerId id;
    std::optional<uint32_t> rank;
    uint32_t tag = 0;
    const char* state = "";  ///< "starting", "joining", "running" or "leaving".
    bool is_member = false;
  };
  [[nodiscard]] std::vector<WorkerStatus> list_workers() const;

  /// Why the host cannot be cordoned. Empty if it can.
  [[nodiscard]] std::string why_not_cordon(uint32_t host) const;

 private:
  void handle(const event::Arrived& arrived);
  void handle(const event::Resumed& resumed);
  void handle(const event::Left& left);
  void handle(const event::Ended& ended);
  void handle(const event::Heard& heard);
  void handle(const event::Settled& settled);
  void handle(const event::Listed& listed);
  void handle(const event::HostReady& ready);
  void handle(const event::HostDraining& draining);
  void handle(const event::HostCordoned& cordoned);
  void handle(const event::HostDone& done);
  void handle(const event::HostLost& lost);
  void handle(const event::HostGone& gone);
  void handle(const event::Inherited& inherited);
  void handle(const event::Reconsidered& reconsidered);
  void handle(const event::Fault& fault);
  void handle(const event::Stalled& stalled);
  void handle(const event::Tick& tick);
  void handle(const event::Interrupted& interrupted) { lifecycle_.interrupt(interrupted.signal); }

  void survive(const std::string& reason);
  void penalise(WorkerId id);
  void evict(uint32_t host);
  /// Takes those of the host's workers out that are to leave. Veterans stay until the next commit.
  void let_go(uint32_t host, const std::string& why);
  void drop(uint32_t host);
  void try_to_form();
  /// Returns whether the job can go on.
  [[nodiscard]] bool learn_from_last_generation(const Commit& newest);

  const Policy policy_;
  const bool has_peers_;
  Step step_;
  FailureDetector detector_;
  HostHealth health_{policy_};
  SlotTable slots_{health_};
  ChangeLog changes_{step_};
  Rendezvous rendezvous_;
  Lifecycle lifecycle_{policy_, step_, slots_, rendezvous_};
  Staffing staffing_{policy_, step_, slots_, health_, rendezvous_, lifecycle_};

  bool needs_staffing_ = false;  ///< At the end of the event in hand, and not only at the next tick.
  std::optional<event::HostLost> last_loss_;
  std::optional<Rendezvous::Departure>
      fault_;      ///< A member's report that has ended the generation, with nobody dead.
  Commit newest_;  ///< That any worker has spoken of.
};

}  // namespace roundel::launcher
