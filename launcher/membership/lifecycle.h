#pragma once

#include "launcher/membership/rendezvous.h"

namespace roundel::launcher {

/// The job's phase, and how it ends: who is refused, who is stopped, and what the verdict is.
///
/// The job is closed when a worker's program ends, or a failure cannot be survived. No generation forms after
/// that, and the job has finished when no worker is left.
class Lifecycle {
 public:
  enum class Phase { kPreparing, kRunning, kStopping, kFinished };

  /// Keeps the references.
  Lifecycle(const Policy& policy, Step& step, SlotTable& slots, Rendezvous& rendezvous)
      : policy_(policy), step_(step), slots_(slots), rendezvous_(rendezvous) {}

  [[nodiscard]] Phase phase() const { return phase_; }
  [[nodiscard]] bool is_closed() const { return !closed_because_.empty(); }
  [[nodiscard]] bool is_ending() const { return phase_ > Phase::kRunning || is_closed(); }
  /// Whether it is running, and no worker has reached the end of its program.
  [[nodiscard]] bool is_training() const { return phase_ == Phase::kRunning && !succeeding_; }
  [[nodiscard]] const Verdict& verdict() const { return verdict_; }

  void start() { phase_ = Phase::kRunning; }
  /// Call after each event.
  void finish_if_over();

  // The ways to end.
  /// A worker has reached the end of its program, so this generation is the last.
  void succeed(const std::string& reason);
  /// A veteran has ended that the job cannot do without.
  void fail(const event::Ended& ended);
  void fail(const event::Fault& fault);
  /// The job has survived failures, and can now go no further.
  void give_up(const std::string& reason);
  void interrupt(int signal);
  void step_aside(const std::string& reason);

  /// Tells a worker of a closed job that no generation will come.
  void refuse(WorkerId id);
  /// Has `verdict` consider that worker's failure.
  void blame(Verdict& verdict, const event::Ended& ended) const;

  /// The failures that the latest generation has survived. They are the verdict if it turns out to be the
  /// last.
  Verdict survived;

 private:
  void close(const std::string& reason);
  void note_stopped(WorkerId id);
  void stop(action::Stop stop);

  const Policy& policy_;
  Step& step_;
  SlotTable& slots_;
  Rendezvous& rendezvous_;
  Phase phase_ = Phase::kPreparing;
  std::string closed_because_;
  bool succeeding_ = false;
  std::optional<WorkerId> awaited_;  ///< It left, and the job is stopping because others then failed.
  Verdict verdict_;
};

}  // namespace roundel::launcher
