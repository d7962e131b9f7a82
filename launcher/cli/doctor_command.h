#pragma once

#include <span>
#include <string>

#include "launcher/cli/request.h"

namespace roundel::launcher {

/// Reads the words after `roundel doctor`, and the hostfile that they may name. Throws Failure.
[[nodiscard]] Request parse_doctor(std::span<const std::string> words, Notes& notes);

}  // namespace roundel::launcher
