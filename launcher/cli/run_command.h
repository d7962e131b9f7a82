#pragma once

#include <span>
#include <string>

#include "launcher/cli/request.h"

namespace roundel::launcher {

/// The name under which the user asked for a job.
enum class Dialect { kRoundel, kHorovod };

inline constexpr const char* kVersionLine = "roundel " ROUNDEL_VERSION "\n";

/// Reads the words after `roundel run` or `horovodrun`, and the files that they name. Throws Failure.
[[nodiscard]] Request parse_run(std::span<const std::string> words, Dialect dialect, Notes& notes);

}  // namespace roundel::launcher
