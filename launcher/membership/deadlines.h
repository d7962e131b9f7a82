#pragma once

#include <utility>

#include "launcher/membership/recovery.h"

namespace roundel::launcher {

/// Decides how long a worker is waited for: in an operation, at the rendezvous, or as a newcomer.
class Deadlines {
 public:
  /// Keeps the references.
  Deadlines(const Policy& policy, Step& step, SlotTable& slots, Rendezvous& rendezvous,
            Checkpoints& checkpoints, Recovery& recovery)
      : policy_(policy),
        step_(step),
        slots_(slots),
        rendezvous_(rendezvous),
        checkpoints_(checkpoints),
        recovery_(recovery) {}

  void note_step(Duration length) { longest_step_ = std::max(longest_step_, length); }
  void on_resumed() { start_time_ = std::exchange(knows_start_time_, true) ? start_time_ : age_; }
  /// How long the first workers took is not known then.
  void on_inherited() {
    start_time_ = policy_.patience;
    knows_start_time_ = true;
  }

  /// While the job trains.
  void on_tick();
  void on_stalled(const event::Stalled& stalled);

  /// How long a member that is to leave may keep the others from their next commit.
  [[nodiscard]] Duration drain_deadline() const { return 2 * (policy_.host_timeout + longest_step_); }
  /// Since the start, without the launcher's own pauses.
  [[nodiscard]] Duration age() const { return age_; }

 private:
  void check_newcomer(WorkerId id);
  void check_veterans(const std::vector<WorkerId>& missing, Duration passed);
  /// Whether the state would outlast all veterans that are not waiting. If not, it may have a partitioned one
  /// written, after which it would.
  [[nodiscard]] bool secure_state(Duration waited);
  [[nodiscard]] Duration time_to_rejoin() const { return 4 * policy_.host_timeout + 2 * longest_step_; }
  [[nodiscard]] std::optional<Duration> limit_for(WorkerId id, bool is_state_safe) const;
  [[nodiscard]] std::string name_all(const std::vector<WorkerId>& workers) const;

  const Policy& policy_;
  Step& step_;
  SlotTable& slots_;
  Rendezvous& rendezvous_;
  Checkpoints& checkpoints_;
  Recovery& recovery_;
  std::optional<Time> last_tick_;
  Duration age_{};
  Duration start_time_{};          ///< Until the first workers had come as far as a newcomer must.
  bool knows_start_time_ = false;  ///< Otherwise it is the time until init.
  Duration longest_step_{};
};

}  // namespace roundel::launcher
