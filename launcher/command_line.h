#pragma once

#include <string>
#include <variant>
#include <vector>

#include "launcher/options.h"

namespace roundel::launcher {

inline constexpr int kUsageStatus = 2;

/// Help, the version or a usage error: print it and exit.
struct Reply {
  int status = 0;
  std::string text;
};

struct ServeAgent {};

using Request = std::variant<Reply, Options, ServeAgent>;

/// Reads the words after the program's name. The project's only door to CLI11.
[[nodiscard]] Request parse_command_line(const std::vector<std::string>& arguments);

}  // namespace roundel::launcher
