#pragma once

#include <chrono>
#include <string>
#include <vector>

namespace roundel::launcher {

struct StallSettings {
  bool enabled = true;
  std::chrono::seconds warn_after{60};
  std::chrono::seconds stop_after{0};  ///< 0 for never.

  /// From Horovod's variables: those that flags export, or else the launcher's own. Throws Failure.
  [[nodiscard]] static StallSettings from(const std::vector<std::string>& exports);
};

}  // namespace roundel::launcher
