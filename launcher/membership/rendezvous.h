#pragma once

#include <algorithm>

#include "launcher/membership/change_log.h"
#include "launcher/membership/kept_ranks.h"
#include "launcher/membership/slot_table.h"

namespace roundel::launcher {

/// Ends one generation and forms the next.
///
/// The next is due once each veteran has ended or is waiting for it, so workers may init and shut down any
/// number of times. Newcomers are never waited for. A spare is a newcomer that the size has no room for.
class Rendezvous {
 public:
  struct Departure {
    WorkerId worker;
    std::string reason;
  };

  /// Keeps the references.
  Rendezvous(const Policy& policy, Step& step, SlotTable& slots, ChangeLog& changes, uint64_t epoch)
      : policy_(policy), step_(step), slots_(slots), changes_(changes), epoch_(epoch) {}

  /// Goes on from an earlier launcher's generation, if the event has workers.
  void inherit(const event::Inherited& inherited);

  // Of the latest generation.
  [[nodiscard]] Generation generation() const { return generation_; }
  [[nodiscard]] bool has_formed() const { return generation_ != Generation{}; }
  [[nodiscard]] uint32_t size() const { return size_; }
  [[nodiscard]] const std::optional<Departure>& first_departure() const { return first_departure_; }
  /// That rank's slot, while its worker is a veteran.
  [[nodiscard]] std::optional<WorkerId> find_member(uint32_t rank) const;
  [[nodiscard]] bool has_leaving_member() const { return has_leaving_member_; }
  /// Whether it has had an Abort that is not orderly.
  [[nodiscard]] bool has_failed() const { return has_failed_; }
  /// The job's size if it has that many workers. Spares are kept back from growth, but not from making up
  /// for a loss.
  [[nodiscard]] uint32_t size_for(uint32_t workers) const;
  /// Whether a spare that came now would be taken in.
  [[nodiscard]] bool has_vacancy() const { return slots_.counts().veterans < size_to_keep(); }
  /// From a generation's end until a moment after the next has resumed.
  [[nodiscard]] bool is_recovering() const;
  void note_resumed() { resumed_at_ = step_.now; }

  /// Aborts the generation. It does so twice at most, so that a job's end costs messages in proportion to its
  /// hosts.
  void announce_departure(WorkerId id, const std::string& reason, bool orderly);
  void note_leaving_member() { has_leaving_member_ = true; }
  /// Asks the members to leave at their next commit, if one is to leave or newcomers are to join.
  void announce_change();
  /// Says so whenever the last of the spares has come.
  void announce_spares();
  /// A spare that is not waiting is killed.
  void dismiss(WorkerId id, const std::string& reason);
  /// Before the workers are stopped.
  void kill_spares();
  /// If a waiting worker is short of that stage, it goes on alone, as a newcomer. Returns whether it does.
  bool defer_if_too_early(WorkerId id, Stage stage);

  // The steps of a formation, in order.
  /// Of the waiting workers that hold the newest commit: one that stays if there is one, and the lowest rank.
  [[nodiscard]] WorkerId find_newest_holder() const;
  /// Returns the next members in rank order; or none, if they are too few. Of the waiting workers that are to
  /// leave, it dismisses all but those that must stay for one more generation to pass their state on.
  [[nodiscard]] std::vector<WorkerId> select_members(WorkerId holder);
  /// `sequence` is that of the newest commit.
  void form(const std::vector<WorkerId>& members, uint64_t sequence);

 private:
  /// The workers that wait.
  struct Candidates {
    std::vector<WorkerId> staying;  ///< Veterans, like the next.
    std::vector<WorkerId> leaving;
    std::vector<WorkerId> newcomers;
  };

  [[nodiscard]] uint32_t size_to_keep() const { return std::max(policy_.first_size, settled_size_); }
  [[nodiscard]] Candidates gather_candidates(WorkerId holder);
  /// Moves those that the state needs to the front of `leaving`, and returns their number.
  [[nodiscard]] size_t find_needed(Candidates& candidates, WorkerId holder) const;
  /// With `room` of the newcomers.
  [[nodiscard]] std::vector<WorkerId> give_ranks(std::vector<WorkerId> veterans,
                                                 std::vector<WorkerId> newcomers, size_t room,
                                                 WorkerId holder);
  void log_admission(WorkerId id, uint32_t rank, bool grows);

  const Policy& policy_;
  Step& step_;
  SlotTable& slots_;
  ChangeLog& changes_;
  uint64_t epoch_;
  Generation generation_;
  uint32_t size_ = 0;
  uint32_t settled_size_ = 0;  ///< What it will be once the members that are to leave have left.
  Ranks members_;
  std::optional<Time> resumed_at_ = Time();
  std::optional<Departure> first_departure_;
  bool has_failed_ = false;
  std::optional<Time> standby_since_;  ///< There have been newcomers to take in.
  bool has_leaving_member_ = false;
  bool change_announced_ = false;
  bool spares_announced_ = false;
};

}  // namespace roundel::launcher
