#pragma once

#include <span>
#include <string>

#include "launcher/cli/request.h"

// Each reads the words after its subcommand, and throws Failure.

namespace roundel::launcher {

[[nodiscard]] Request parse_status(std::span<const std::string> words, Notes& notes);
[[nodiscard]] Request parse_drain(std::span<const std::string> words, Notes& notes);

}  // namespace roundel::launcher
