#pragma once

#include <string>

namespace roundel::launcher {

/// The text of --check-build: what this build supports, and what this machine has for it. Starts an agent
/// to find out. Throws Failure.
[[nodiscard]] std::string report_build();

}  // namespace roundel::launcher
