#pragma once

#include "launcher/membership/link_diagnosis.h"
#include "launcher/membership/staffing.h"

namespace roundel::launcher {

/// Decides what follows when a worker or a host fails, finishes or is found sick, and forms the next
/// generation.
///
/// A job that rescales has succeeded when its last veteran has ended, if one has finished and none has been
/// cut short. A veteran that comes to the rendezvous has been cut short, so the others' finishing was a loss.
class Recovery {
 public:
  /// Keeps the references.
  Recovery(const Policy& policy, Step& step, SlotTable& slots, HostHealth& health, ChangeLog& changes,
           Rendezvous& rendezvous, Checkpoints& checkpoints, Lifecycle& lifecycle, Staffing& staffing)
      : policy_(policy),
        step_(step),
        slots_(slots),
        health_(health),
        changes_(changes),
        rendezvous_(rendezvous),
        checkpoints_(checkpoints),
        lifecycle_(lifecycle),
        staffing_(staffing) {}

  void on_left(const event::Left& left);
  void on_ended(event::Ended ended);
  /// After its workers have been taken out. `veterans` are the slots that had one.
  void on_host_lost(const event::HostLost& lost, const std::vector<WorkerId>& veterans);
  void on_resumed(const event::Resumed& resumed);
  [[nodiscard]] LinkDiagnosis& links() { return links_; }

  /// Kills a worker that is sick, and goes on without it if the job can. `because` completes "..., since".
  void evict(WorkerId id, const std::string& because, bool may_ban);
  /// The generation is stuck, through no known worker's fault.
  void abort_generation(const std::string& reason);
  /// Takes those of the host's workers out that are to leave. Veterans stay until the next commit.
  void let_go(uint32_t host, const std::string& why);

  /// Whether some have finished, and the rest seem about to. The job then wants no more workers.
  [[nodiscard]] bool is_winding_down() const { return !finished_.empty(); }
  /// Call after each event.
  void advance();

 private:
  /// What a member's end means if its generation is the last.
  enum class Loss { kHarmless, kFailsJob };

  struct Eviction {
    std::string because;
    bool may_ban;
  };

  void on_newcomer_ended(const event::Ended& ended);
  /// Returns whether the job can go on.
  [[nodiscard]] bool fall_back(uint64_t sequence);
  void evict_last_holder(WorkerId id, Eviction eviction);
  [[nodiscard]] Loss weigh_outside_loss(WorkerId id);
  void note_finished(WorkerId id);
  void survive(const std::string& reason, Loss loss);
  void penalise(WorkerId id, bool may_ban);
  void end_if_last();
  void lose_state();
  /// Returns whether the job can go on.
  [[nodiscard]] bool review_last_generation();
  void evict_for_links(const LinkDiagnosis::Finding& finding);
  void try_to_form();

  const Policy& policy_;
  Step& step_;
  SlotTable& slots_;
  HostHealth& health_;
  ChangeLog& changes_;
  Rendezvous& rendezvous_;
  Checkpoints& checkpoints_;
  Lifecycle& lifecycle_;
  Staffing& staffing_;
  LinkDiagnosis links_{step_};

  // Of the latest generation.
  std::vector<Cause>
      finished_;  ///< Members that have finished and ended, as causes in case that was too early.
  bool has_fatal_loss_ = false;
  std::optional<WorkerId> reporter_;  ///< Of an error that has ended it.
  bool is_reviewed_ = false;

  Commit newest_;  ///< That any worker has spoken of.
  bool resumes_from_disk_ = false;
  std::map<WorkerId, Eviction> after_checkpoint_;
  std::optional<std::pair<uint32_t, uint32_t>> link_guess_;  ///< The end that was evicted, and the other.
};

}  // namespace roundel::launcher
