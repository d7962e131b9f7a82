#pragma once

#include "launcher/hosts/host_list.h"
#include "launcher/membership/deadlines.h"
#include "launcher/membership/failure_detector.h"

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

  /// For those ranks of the latest generation.
  [[nodiscard]] action::ShowStacks show_stacks(const std::vector<uint32_t>& ranks) const;

  /// While a host is leaving: the length of a stall that is to be reported as overdue.
  [[nodiscard]] std::optional<Duration> drain_deadline() const {
    return rendezvous_.has_leaving_member() ? std::optional(deadlines_.drain_deadline()) : std::nullopt;
  }
  /// Whether a checkpoint is being written on demand, which may hold a Stop back.
  [[nodiscard]] bool is_saving() const { return checkpoints_.is_saving(); }

  /// A running worker, for `roundel status`.
  struct WorkerStatus {
    WorkerId id;
    std::optional<uint32_t> rank;
    uint32_t tag = 0;
    const char* state = "";  ///< "starting", "spare", "joining", "running" or "leaving".
    bool is_member = false;
    bool is_spare = false;  ///< It may still be starting.
  };
  [[nodiscard]] std::vector<WorkerStatus> list_workers() const;

  /// Why the host cannot be cordoned. Empty if it can.
  [[nodiscard]] std::string why_not_cordon(uint32_t host) const;

 private:
  void handle(const event::Arrived& arrived);
  void handle(const event::Resumed& resumed);
  void handle(const event::Left& left);
  void handle(const event::Ended& ended);
  void handle(const event::Training& training);
  void handle(const event::Saved& saved) { checkpoints_.on_saved(saved); }
  void handle(const event::Closing& closing);
  void handle(const event::CheckpointRequested& /*request*/) { checkpoints_.save_for_user(); }
  void handle(const event::Probed& probed) { recovery_.links().hear(probed); }
  void handle(const event::GpuFault& fault);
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
  void handle(const event::StallLimits& limits);
  void handle(const event::Tick& tick);
  void handle(const event::Interrupted& interrupted) { lifecycle_.interrupt(interrupted.signal); }

  void reach(Stage stage);
  void drop(uint32_t host);
  void weigh_isolation(bool has_silent_host, Duration limit);

  Policy policy_;
  const bool has_peers_;
  Step step_;
  FailureDetector detector_;
  HostHealth health_{policy_};
  SlotTable slots_{health_};
  ChangeLog changes_{step_};
  Rendezvous rendezvous_;
  Checkpoints checkpoints_{policy_, step_, slots_};
  Lifecycle lifecycle_{policy_, step_, slots_, rendezvous_, checkpoints_};
  Staffing staffing_{policy_, step_, slots_, health_, rendezvous_, lifecycle_};
  Recovery recovery_{policy_,     step_,        slots_,     health_,  changes_,
                     rendezvous_, checkpoints_, lifecycle_, staffing_};
  Deadlines deadlines_{policy_, step_, slots_, rendezvous_, checkpoints_, recovery_};

  bool needs_staffing_ = false;  ///< At the end of the event in hand, and not only at the next tick.
  std::optional<event::HostLost> last_loss_;
  Time last_listed_;
  std::optional<Time> last_silence_;  ///< When a host was last given up for that.
  /// Pods have fallen silent, and so has the cluster's DNS. Until that is heard again, nothing starts or
  /// forms.
  std::optional<Time> isolated_since_;
};

}  // namespace roundel::launcher
