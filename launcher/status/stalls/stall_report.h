#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "control/event_loop.h"
#include "proto/worker.pb.h"

namespace roundel::launcher {

/// Works out from all ranks' answers to one inquiry which operations wait for which ranks, and words that.
class StallReport {
 public:
  /// Both are by rank. A rank that did not answer has no activity. Keeps the references.
  ///
  /// A join may rightly take any time. With `times_joins`, its age is the time for which the ranks that it
  /// waits for have finished no operation.
  StallReport(const std::vector<std::string>& hosts,
              const std::vector<std::optional<wire::Activity>>& answers, bool times_joins);

  /// The age of the oldest operation.
  [[nodiscard]] Duration longest_wait() const;

  /// Whether every rank waits, and only for operations that some rank has not submitted.
  [[nodiscard]] bool is_deadlock() const;
  [[nodiscard]] std::string describe_deadlock() const;

  /// Names the ranks that operations of at least this age wait for. `fatal` marks them as Horovod does.
  [[nodiscard]] std::string describe_stall(Duration age, bool fatal) const;
  /// The ranks that the stall comes from: those that are missing, and wait in no operation themselves.
  /// Sorted. There are none in a deadlock, or if the network is at fault.
  [[nodiscard]] std::vector<uint32_t> culprits() const;
  /// One clause, about the oldest operation.
  [[nodiscard]] std::string summary() const { return summary(*oldest()); }

  /// An operation that is to fail.
  struct Finding {
    uint32_t rank = 0;  ///< One that waits in it.
    std::string reason;
    bool has_timed_out = false;  ///< Otherwise a rank that it needs has destroyed its group.
    uint64_t key = 0;
  };
  [[nodiscard]] std::optional<Finding> finding() const;

 private:
  struct Wait {
    std::string title;
    Duration age{};
    bool is_join = false;
    std::vector<int> waiting;
    std::vector<int> missing;
    std::optional<uint32_t> timed_out_on;
    bool needs_one = false;  ///< Any of the missing ranks would do.
  };

  [[nodiscard]] std::vector<int> missing_from(const wire::Activity::Set& set,
                                              const wire::Activity::Wait& wait) const;
  [[nodiscard]] std::string summary(const Wait& wait) const;
  [[nodiscard]] const Wait* oldest() const;
  [[nodiscard]] std::string state_of(uint32_t rank, const Wait& missed) const;

  const std::vector<std::string>& hosts_;
  const std::vector<std::optional<wire::Activity>>& answers_;
  bool times_joins_;
  std::map<std::pair<uint32_t, uint64_t>, Wait> waits_;  ///< By process set and key.
};

}  // namespace roundel::launcher
