#pragma once

#include <span>
#include <string>

#include "launcher/cli/request.h"

namespace roundel::launcher {

/// Reads the words after `roundel bench`, which describe a job of roundel-bench. Throws Failure.
[[nodiscard]] Request parse_bench(std::span<const std::string> words, Notes& notes);

}  // namespace roundel::launcher
