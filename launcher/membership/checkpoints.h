#pragma once

#include <set>

#include "launcher/membership/saved_parts.h"
#include "launcher/membership/slot_table.h"

namespace roundel::launcher {

/// Knows the newest checkpoint, and has a holder of the newest commit write it on demand: one at a time, and
/// another if that one fails. For a partitioned state it asks all holders at once.
class Checkpoints {
 public:
  /// Keeps the references.
  Checkpoints(const Policy& policy, Step& step, SlotTable& slots)
      : policy_(policy), step_(step), slots_(slots) {}

  /// Before the job waits for slots. It asks once for each commit.
  void save_before_waiting(uint64_t sequence);
  void save_before_losing_holder() { request(wants_any_); }
  void save_before_stopping() { request(wants_last_); }
  void save_for_user();
  /// The user will not wait.
  void cancel();
  [[nodiscard]] bool is_saving() const { return !writers_.empty(); }

  void on_saved(const event::Saved& saved);
  /// `is_ending` is true of the job.
  void on_closing(const event::Closing& closing, bool is_ending);
  /// The same for a partitioned state. The worker has written what it can. If the job `is_troubled`, the
  /// other holders may not do so by themselves, and are asked.
  void on_part_closing(const event::Closing& closing, bool is_troubled);
  /// A partitioned state has been loaded from that checkpoint, so any later one is of no use.
  void on_fallback(uint64_t sequence);
  /// Call after each event.
  void review();

  [[nodiscard]] std::optional<uint64_t> newest() const { return newest_; }
  /// Whether a worker has freed its part of a commit that is not whole on disk.
  [[nodiscard]] bool lacks_closed_commit() const { return newest_ < closed_; }
  void note_on_disk(uint64_t sequence) { newest_ = std::max(newest_.value_or(0), sequence); }

  /// Says once that --checkpoint-dir has had nothing to write, if that is so.
  void warn_if_stateless();

 private:
  /// Of a write by all holders.
  struct Tally {
    uint32_t rounds = 0;
    std::optional<uint64_t> lowest{};  ///< Of the commits that they have answered with, like the next.
    std::optional<uint64_t> highest{};
    std::optional<uint64_t> whole{};  ///< The newest that has been found whole meanwhile.
  };

  void request(bool& wish);
  void reset();
  void begin();
  [[nodiscard]] std::vector<WorkerId> find_holders() const;
  /// Whether that holder is known to have nothing that is not on disk.
  [[nodiscard]] bool is_on_disk(WorkerId id) const;
  void ask_next();
  void ask_all();
  void ask(WorkerId id);
  void end_round(bool may_ask_again);
  [[nodiscard]] std::string name_writers() const;
  void succeed(const std::string& text);
  void conclude(const std::string& error);

  const Policy& policy_;
  Step& step_;
  SlotTable& slots_;
  std::optional<uint64_t> newest_;
  std::optional<uint64_t> saved_before_waiting_;
  SavedParts parts_;
  std::optional<uint64_t> given_up_on_;  ///< The newest commit that all holders have failed to write.
  std::optional<uint64_t> closed_;
  bool has_warned_ = false;

  // For the next write.
  bool wants_any_ = false;
  bool wants_last_ = false;
  bool user_waits_ = false;

  // Of the write under way.
  std::map<WorkerId, uint64_t> writers_;  ///< Those that owe an answer, each with its batch.
  std::optional<Tally> tally_;
  bool is_last_ = false;
  bool is_for_user_ = false;
  std::set<WorkerId> tried_;
  std::string first_error_;
  Time began_;
  bool has_told_of_wait_ = false;
};

}  // namespace roundel::launcher
