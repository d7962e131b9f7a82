#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "control/event_loop.h"
#include "launcher/hosts/host_list.h"
#include "proto/worker.pb.h"

namespace roundel::launcher {

struct StallSettings {
  bool enabled = true;
  std::chrono::seconds warn_after{60};
  std::chrono::seconds stop_after{0};  ///< 0 for never.

  /// From Horovod's variables: those that flags export, or else the launcher's own. Throws Failure.
  [[nodiscard]] static StallSettings from(const std::vector<std::string>& exports);
};

/// Notices that a job has stalled, and words one report for all of it. Does no I/O and reads no clock.
///
/// Workers say when a long wait begins and ends. When all wait, or one has waited too long, the inspector has
/// every rank asked for its activity, so a report never rests on old news and a frozen rank shows by its
/// silence.
class StallInspector {
 public:
  struct Step {
    uint64_t inquiry = 0;  ///< To send to every worker, unless it is 0.
    std::string report;    ///< To show, unless it is empty.
    std::string fatal;     ///< Why the job must stop, unless it is empty.
  };

  StallInspector(const std::vector<Host>& hosts, StallSettings settings);

  /// Whether a rank waits at the rendezvous. Pass true also for one that nobody waits for any more.
  void set_at_rendezvous(uint32_t rank, bool is_there, Time now);
  /// A generation has formed or ended: nobody waits for what they waited for.
  void reset();
  void hear(uint32_t rank, const wire::Activity& activity, Time now);

  /// Whether step() should be called, a few times a second.
  [[nodiscard]] bool is_busy() const {
    return settings_.enabled && (asked_at_ || !waiting_.empty() || !at_rendezvous_.empty());
  }
  [[nodiscard]] Step step(Time now);

 private:
  using Since = std::map<uint32_t, Time>;  ///< By rank.

  [[nodiscard]] bool is_due(Duration waited, Time now) const;
  [[nodiscard]] bool is_fatal(Duration waited) const;
  [[nodiscard]] Step judge_answers(Time now);
  [[nodiscard]] Step judge_init(Time now);

  StallSettings settings_;
  std::vector<std::string> hosts_;  ///< By rank.
  Since at_rendezvous_;
  Since waiting_;
  bool deadlock_examined_ = false;  ///< Since the last change in `waiting_`.
  Time quiet_until_;
  Time next_fatal_check_;

  uint64_t inquiries_ = 0;
  std::optional<Time> asked_at_;  ///< While the latest inquiry is open.
  std::vector<std::optional<wire::Activity>> answers_;
};

}  // namespace roundel::launcher
