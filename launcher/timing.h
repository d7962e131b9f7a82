#pragma once

#include "control/event_loop.h"
#include "launcher/options.h"

namespace roundel::launcher {

/// How launcher and agents tell that the other is alive.
struct Timing {
  Duration heartbeat{1'000};
  Duration host_timeout{60'000};  ///< For the launcher.
  Duration silence_limit{
      60'000};  ///< For an agent. Without a launcher the job is over, so there is no haste.

  /// ROUNDEL_HOST_TIMEOUT sets both limits, and --host-timeout the first. Throws Failure.
  [[nodiscard]] static Timing from_environment(const ElasticOptions& options = {});
};

}  // namespace roundel::launcher
