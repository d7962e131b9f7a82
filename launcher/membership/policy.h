#pragma once

#include <cstdint>
#include <limits>
#include <optional>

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
  // A static job ignores the rest: it needs each of its slots.

  uint32_t first_size = 1;  ///< The slots to wait for before the start.
  uint32_t min_size = 1;
  uint32_t max_size = std::numeric_limits<uint32_t>::max();
  bool discovers = false;      ///< More hosts may be listed.
  Duration patience{600'000};  ///< With too few slots, for a worker to start, and for a checkpoint.
  std::optional<uint32_t> reset_limit;
  uint32_t max_restarts = 0;
  std::optional<Cooldown> cooldown;  ///< Without one, a ban lasts for good.

  [[nodiscard]] bool is_static() const { return on_failure == OnFailure::kStop; }
  /// Whether workers outlive a change.
  [[nodiscard]] bool rescales() const {
    return on_failure == OnFailure::kReplace || on_failure == OnFailure::kBanHost;
  }
};

}  // namespace roundel::launcher
