#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "control/event_loop.h"
#include "launcher/hosts/host_list.h"
#include "launcher/membership/events.h"
#include "launcher/status/stalls/settings.h"
#include "launcher/status/stalls/stall_report.h"

namespace roundel::launcher {

/// Notices that a job has stalled, and words one report for all of it. Does no I/O and reads no clock.
///
/// Workers say when a long wait begins and ends. When all wait, or one has waited too long, the inspector has
/// every rank asked for its activity, so a report never rests on old news and a frozen rank shows by its
/// silence.
class StallInspector {
 public:
  struct Step {
    uint64_t inquiry = 0;                         ///< To send to every worker, unless it is 0.
    std::string report;                           ///< To show, unless it is empty.
    std::vector<uint32_t> culprits;               ///< Of the report: the ranks whose stacks are to follow it.
    std::optional<event::Stalled> stalled;        ///< Without its generation.
    std::optional<StallReport::Finding> finding;  ///< To send to every worker.
  };

  StallInspector(const std::vector<Host>& hosts, StallSettings settings);

  void set_settings(StallSettings settings) {
    settings_ = std::move(settings);
    quiet_until_ = {};
  }
  /// From now on, a stall of this length is overdue.
  void set_drain_deadline(std::optional<Duration> deadline) { drain_deadline_ = deadline; }
  /// A generation has formed or ended: nobody waits for what they waited for.
  void reset();
  void hear(uint32_t rank, const wire::Activity& activity, Time now);

  /// Whether step() should be called, a few times a second.
  [[nodiscard]] bool is_busy() const { return asked_at_ || next_finding_check_ || !waiting_.empty(); }
  [[nodiscard]] Step step(Time now);

 private:
  using Since = std::map<uint32_t, Time>;  ///< By rank.

  [[nodiscard]] bool is_due(Duration waited, Time now) const;
  [[nodiscard]] Step judge_answers(Time now);
  [[nodiscard]] std::optional<StallReport::Finding> confirm(std::optional<StallReport::Finding> finding,
                                                            Time now);

  StallSettings settings_;
  std::vector<std::string> hosts_;  ///< By rank.
  std::optional<Duration> drain_deadline_;
  Since waiting_;
  bool deadlock_examined_ = false;  ///< Since the last change in `waiting_`.
  std::set<uint32_t> destroyers_;   ///< The ranks that have destroyed a group which others have not.
  std::optional<Time> next_finding_check_;
  std::optional<StallReport::Finding> suspicion_;  ///< Of the last inquiry.
  Time quiet_until_;
  Time next_deadline_check_;

  uint64_t inquiries_ = 0;
  std::optional<Time> asked_at_;  ///< While the latest inquiry is open.
  std::vector<std::optional<wire::Activity>> answers_;
};

}  // namespace roundel::launcher
