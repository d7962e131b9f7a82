#pragma once

#include <span>
#include <string>

#include "launcher/cli/request.h"

namespace roundel::launcher {

/// Reads the words after `roundel pod`, and what this pod knows of its place. Throws Failure.
[[nodiscard]] Request parse_pod(std::span<const std::string> words, Notes& notes);

}  // namespace roundel::launcher
