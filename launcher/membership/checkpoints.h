#pragma once

#include <set>

#include "launcher/membership/slot_table.h"

namespace roundel::launcher {

/// Knows the newest checkpoint, and has a holder of the newest commit write it on demand: one at a time, and
/// another if that one fails.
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
  [[nodiscard]] bool is_saving() const { return writer_.has_value(); }

  void on_saved(const event::Saved& saved);
  /// `is_ending` is true of the job.
  void on_closing(const event::Closing& closing, bool is_ending);
  /// Call after each event.
  void review();

  [[nodiscard]] std::optional<uint64_t> newest() const { return newest_; }
  void note_on_disk(uint64_t sequence) { newest_ = std::max(newest_.value_or(0), sequence); }

  /// Says once that --checkpoint-dir has had nothing to write, if that is so.
  void warn_if_stateless();

 private:
  void request(bool& wish);
  void begin();
  void ask_next();
  void ask(WorkerId id);
  void conclude(const std::string& error);

  const Policy& policy_;
  Step& step_;
  SlotTable& slots_;
  std::optional<uint64_t> newest_;
  std::optional<uint64_t> saved_before_waiting_;
  bool has_warned_ = false;

  // For the next write.
  bool wants_any_ = false;
  bool wants_last_ = false;
  bool user_waits_ = false;

  // Of the write under way.
  std::optional<WorkerId> writer_;
  bool is_last_ = false;
  bool is_for_user_ = false;
  std::set<WorkerId> tried_;
  std::string first_error_;
  Time began_;
  bool has_told_of_wait_ = false;
};

}  // namespace roundel::launcher
