#pragma once

#include <algorithm>
#include <optional>

#include "control/event_loop.h"

namespace roundel::launcher {

/// The heartbeats between launcher and agents, and how long each side waits for the other's.
struct Timing {
  Duration heartbeat{1'000};
  Duration host_timeout{60'000};   ///< After this much silence the launcher gives a host up,
  Duration silence_limit{60'000};  ///< and an agent its launcher.

  /// Longer than the first, so that a silent host is named as such, and not as a broken link.
  [[nodiscard]] Duration link_timeout() const {
    return host_timeout + std::min(host_timeout, Duration(5'000));
  }

  /// ROUNDEL_HOST_TIMEOUT sets both limits, and --host-timeout the first. Throws Failure.
  [[nodiscard]] static Timing from_environment(bool rescales = false,
                                               std::optional<Duration> host_timeout = {});
};

}  // namespace roundel::launcher
