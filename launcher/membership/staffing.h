#pragma once

#include "launcher/membership/lifecycle.h"

namespace roundel::launcher {

/// Decides which hosts are connected to or released, and which slots get a worker and when. It gives the job
/// up if too few slots are left.
class Staffing {
 public:
  /// Keeps the references.
  Staffing(const Policy& policy, Step& step, SlotTable& slots, HostHealth& health, Rendezvous& rendezvous,
           Lifecycle& lifecycle)
      : policy_(policy),
        step_(step),
        slots_(slots),
        health_(health),
        rendezvous_(rendezvous),
        lifecycle_(lifecycle) {}

  /// Emits what the table now calls for. It looks at every slot, so call it only when something may have
  /// changed.
  void staff();

  /// Stops all workers, for staff() to start anew once they have ended.
  void restart(const std::string& reason);
  /// The same, as one of those that --max-restarts counts.
  void restart_after_failure(const std::string& reason);
  [[nodiscard]] bool is_restarting() const { return restarting_; }
  /// Workers that start from now on are newcomers, until a restart.
  void note_formed() { starts_afresh_ = false; }
  /// Whether the job would go on after a loss now.
  [[nodiscard]] bool tolerates_loss() const;

  /// Whether the job has not started, and never can.
  [[nodiscard]] bool cannot_start() const;
  /// An earlier launcher has started workers of that batch.
  void skip_batch(uint64_t batch) { batches_ = std::max(batches_, batch); }

  /// Workers of an earlier launcher may still turn up, so a lack of slots to start with is not final.
  bool may_inherit = false;

 private:
  [[nodiscard]] bool is_preparing() const { return lifecycle_.phase() == Lifecycle::Phase::kPreparing; }
  void connect_and_release_hosts();
  [[nodiscard]] bool may_use(WorkerId id);
  [[nodiscard]] bool may_start_all(uint32_t free_slots, bool are_some_backing_off);
  /// Keeps as many of the free slots as are to get a worker, with the spares' last. Returns the job's size.
  [[nodiscard]] uint32_t choose_slots(std::vector<WorkerId>& free, uint32_t staying) const;
  /// Returns whether the job can go on.
  [[nodiscard]] bool check_room_for_spares(uint32_t workers);
  void start(const std::vector<WorkerId>& fresh, uint32_t size);
  void lack_slots(uint32_t have, uint32_t need);
  [[nodiscard]] bool can_never_have(uint32_t slots) const;

  const Policy& policy_;
  Step& step_;
  SlotTable& slots_;
  HostHealth& health_;
  Rendezvous& rendezvous_;
  Lifecycle& lifecycle_;
  std::optional<Time> enough_since_;  ///< There have been enough slots to start.
  std::optional<Time> short_since_;   ///< There have been too few.
  Time told_of_lack_;                 ///< The `short_since_` that the log has mentioned.
  uint64_t batches_ = 0;
  uint32_t restarts_ = 0;
  bool restarting_ = false;
  bool starts_afresh_ = false;
  bool told_of_few_spares_ = false;
};

}  // namespace roundel::launcher
