#pragma once

#include "launcher/membership/actions.h"

namespace roundel::launcher {

/// Gathers the losses and arrivals between two generations into one line for the user, such as "rank 2 on
/// gpu1 was killed by SIGKILL; going on with 7 workers from commit 40, 3 steps lost, after 12 ms".
class ChangeLog {
 public:
  explicit ChangeLog(Step& step) : step_(step) {}

  /// The line's time counts from the first call of this or of add().
  void begin();
  void add(const std::string& what, bool is_failure = false);
  /// The first thing that has been added, if any.
  [[nodiscard]] std::string first() const { return changes_ ? changes_->first : ""; }
  void add_steps_lost(uint32_t steps);
  /// A spare has made up for what was added before.
  void add_spare(uint32_t rank, const std::string& host);

  /// Emits the line, if anything has been added, and starts afresh. `resumed` is null for a job without
  /// state. Each of the `commits_lost` has had a step or more.
  void report(uint32_t workers, const event::Resumed* resumed = nullptr, uint64_t commits_lost = 0);

 private:
  struct Changes {
    Time since;
    std::string first{};
    uint32_t more = 0;
    uint32_t steps_lost = 0;
    bool has_failure = false;
    uint32_t spares = 0;
    std::string last_spare{};
  };

  Step& step_;
  std::optional<Changes> changes_;
};

}  // namespace roundel::launcher
