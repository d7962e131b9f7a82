#pragma once

#include <string>
#include <vector>

#include "launcher/cli/request.h"

namespace roundel::launcher {

/// Reads the program's name and the words after it. Under the name horovodrun, those are the words of
/// `roundel run`. A usage error becomes a Reply.
[[nodiscard]] Request parse_command_line(const std::vector<std::string>& words, Notes& notes);

}  // namespace roundel::launcher
