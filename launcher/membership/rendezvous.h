#pragma once

#include "launcher/membership/change_log.h"
#include "launcher/membership/slot_table.h"

namespace roundel::launcher {

/// Ends one generation and forms the next.
///
/// The next is due once each veteran has ended or is waiting for it, so workers may init and shut down any
/// number of times. Newcomers are never waited for.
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

  /// Aborts the generation. It does so twice at most, so that a job's end costs messages in proportion to its
  /// hosts.
  void announce_departure(WorkerId id, const std::string& reason, bool orderly);
  // Reasons for a planned change, which announce_change() then asks for at the members' next commit.
  void note_waiting_newcomer() { standby_since_ = standby_since_.value_or(step_.now); }
  void note_leaving_member() { has_leaving_member_ = true; }
  void announce_change();
  void dismiss(WorkerId id, const std::string& reason);
  /// If a waiting worker is short of that stage, it goes on alone, as a newcomer. Returns whether it does.
  bool defer_if_too_early(WorkerId id, Stage stage);

  // The steps of a formation, in order.
  /// Of the waiting workers that hold the newest commit: one that stays if there is one, and the lowest rank.
  [[nodiscard]] WorkerId find_newest_holder() const;
  /// Dismisses the waiting workers that are to leave, and returns the rest; or none, if they are too few. The
  /// holder stays for one more generation in any case, to pass its state on.
  [[nodiscard]] std::vector<WorkerId> select_members(WorkerId holder);
  /// `sequence` is that of the newest commit.
  void form(const std::vector<WorkerId>& members, WorkerId holder, uint64_t sequence);

 private:
  /// Whether the newcomers that wait need wait for no others.
  [[nodiscard]] bool are_newcomers_ready() const;

  const Policy& policy_;
  Step& step_;
  SlotTable& slots_;
  ChangeLog& changes_;
  uint64_t epoch_;
  Generation generation_;
  uint32_t size_ = 0;
  std::map<uint32_t, WorkerId> members_;  ///< By rank.
  std::optional<Departure> first_departure_;
  bool has_failed_ = false;
  std::optional<Time> standby_since_;
  bool has_leaving_member_ = false;
  bool change_announced_ = false;
};

}  // namespace roundel::launcher
