#pragma once

#include <functional>
#include <stdexcept>

#include "control/event_loop.h"

namespace roundel {

/// Runs the loop until the condition holds. Throws if that takes ten seconds.
inline void run_until(EventLoop& loop, const std::function<bool()>& condition) {
  const Time deadline = std::chrono::steady_clock::now() + std::chrono::seconds(10);
  Timer slice(loop);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error("the condition never held");
    slice.start(Duration(1), [&] { loop.stop(); });
    loop.run();
  }
}

}  // namespace roundel
