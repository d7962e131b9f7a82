#pragma once

#include "control/event_loop.h"

namespace roundel::launcher {

/// How launcher and agents tell that the other is alive.
struct Timing {
  Duration heartbeat{1'000};
  Duration silence_limit{60'000};

  /// With the limit of ROUNDEL_HOST_TIMEOUT, if that is set. Throws Failure.
  [[nodiscard]] static Timing from_environment();
};

}  // namespace roundel::launcher
