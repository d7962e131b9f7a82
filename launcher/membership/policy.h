#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>

#include "common/concat.h"
#include "control/event_loop.h"

namespace roundel::launcher {

/// What a job does when workers and hosts come and go. The default is a static job.
struct Policy {
  enum class OnFailure {
    kStop,
    kReplace,  ///< The others go on, and the slot gets a new worker.
    kBanHost,  ///< The others go on, without that host.
    kRestart,  ///< All workers start again.
  };

  struct Cooldown {
    Duration least;
    Duration most;
  };

  OnFailure on_failure = OnFailure::kStop;
  bool has_checkpoints = false;
  Duration host_timeout{60'000};
  std::optional<Duration> stall_warning;
  std::optional<Duration> hang_timeout;
  const char* hang_timeout_name = "--hang-timeout";
  bool is_hang_timeout_default = false;
  // A static job ignores the rest: it needs each of its slots.

  uint32_t first_size = 1;  ///< The slots to wait for before the start.
  uint32_t min_size = 1;
  uint32_t max_size = std::numeric_limits<uint32_t>::max();
  uint32_t spares = 0;         ///< Workers beyond the size, which wait for a rank to be lost.
  bool discovers = false;      ///< More hosts may be listed.
  Duration patience{600'000};  ///< With too few slots, for a worker to start, and for a checkpoint.
  /// They are listed by a Kubernetes Service, twice a second while the cluster's DNS can be reached.
  bool hosts_are_pods = false;
  bool is_queued = false;  ///< The patience does not count while there is no slot at all.
  std::optional<uint32_t> reset_limit;
  uint32_t max_restarts = 0;
  std::optional<Cooldown> cooldown;  ///< Without one, a ban lasts for good.

  [[nodiscard]] bool is_static() const { return on_failure == OnFailure::kStop; }
  /// For a worker to come as far as the others.
  [[nodiscard]] Duration time_to_start() const {
    return is_hang_timeout_default ? patience : hang_timeout.value_or(patience);
  }
  [[nodiscard]] std::string explain_lack_of_slots(uint32_t slots) const {
    return concat("the job needs ", first_size + spares, " workers to start",
                  spares == 0 ? "" : concat(", ", spares, " of them for --spares"),
                  ", but its hosts have slots for ", slots, "; add hosts or slots",
                  spares == 0 ? "" : ", or lower -np or --spares");
  }
  /// Whether workers outlive a change.
  [[nodiscard]] bool rescales() const {
    return on_failure == OnFailure::kReplace || on_failure == OnFailure::kBanHost;
  }
};

}  // namespace roundel::launcher
