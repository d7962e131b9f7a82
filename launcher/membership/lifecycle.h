#pragma once

#include "launcher/membership/checkpoints.h"
#include "launcher/membership/rendezvous.h"

namespace roundel::launcher {

/// The job's phase, and how it ends: who is refused, who is stopped, and what the verdict is.
///
/// The job is closed when its program has ended, or a failure cannot be survived. No generation forms after
/// that, and the job has finished when no worker is left. Nobody is refused or stopped before the newest
/// commit is on disk.
class Lifecycle {
 public:
  enum class Phase { kPreparing, kRunning, kStopping, kFinished };

  /// Keeps the references.
  Lifecycle(const Policy& policy, Step& step, SlotTable& slots, Rendezvous& rendezvous,
            Checkpoints& checkpoints)
      : policy_(policy), step_(step), slots_(slots), rendezvous_(rendezvous), checkpoints_(checkpoints) {}

  [[nodiscard]] Phase phase() const { return phase_; }
  [[nodiscard]] bool is_closed() const { return !closed_because_.empty(); }
  [[nodiscard]] bool is_ending() const { return phase_ > Phase::kRunning || is_closed(); }
  [[nodiscard]] bool is_training() const { return phase_ == Phase::kRunning && !is_closed(); }
  [[nodiscard]] const Verdict& verdict() const { return verdict_; }

  void start() { phase_ = Phase::kRunning; }
  /// Emits what the checkpoint has held back, and Finish. Call after each event.
  void advance();

  // The ways to end.
  /// The program has reached its end, so this generation is the last.
  void succeed(const std::string& reason) { close(reason); }
  /// A veteran has ended that the job cannot do without.
  void fail(const event::Ended& ended);
  void fail(const event::Fault& fault);
  /// A member has met with what no other would survive, and is on its way out.
  void fail(const event::Left& left);
  /// The job has survived failures, and can now go no further. `reason` may be empty if they say it all.
  void give_up(const std::string& reason);
  void interrupt(int signal);
  void step_aside(const std::string& reason);

  /// For a restart, too.
  void stop_workers(const action::Stop& stop);
  /// Tells a worker of a closed job that no generation will come.
  void refuse(WorkerId id);
  /// That worker as the cause of a failure.
  [[nodiscard]] Cause cause_at(WorkerId id, int status, std::string reason) const;
  /// Has `verdict` consider that worker's failure.
  void blame(Verdict& verdict, const event::Ended& ended) const;

  /// The failures that the latest generation has survived. They are the verdict if it turns out to be the
  /// last.
  Verdict survived;

 private:
  void close(const std::string& reason);
  [[nodiscard]] std::optional<WorkerId> find_likelier_cause(const event::Ended& ended) const;
  void note_stopped(const event::Ended& ended);
  void stop(const action::Stop& stop);

  const Policy& policy_;
  Step& step_;
  SlotTable& slots_;
  Rendezvous& rendezvous_;
  Checkpoints& checkpoints_;
  Phase phase_ = Phase::kPreparing;
  std::string closed_because_;
  bool owes_refusals_ = false;
  std::optional<action::Stop> owed_stop_;
  std::optional<WorkerId> awaited_;  ///< It left, and the job is stopping because others then failed.
  Verdict verdict_;
};

}  // namespace roundel::launcher
