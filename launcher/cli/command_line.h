#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/cli/flag.h"
#include "launcher/cli/request.h"

namespace roundel::launcher {

struct Subcommand {
  std::string_view name;
  std::string_view synopsis;
  std::string_view purpose;
  Request (*parse)(std::span<const std::string>, Notes&);
  FlagGroups (*flags)();
  std::string_view operand = {};  ///< What the first word after the options is, as a flag's `value` says it.
};

[[nodiscard]] std::span<const Subcommand> subcommands();

/// Whether a program of that name or path takes the words of `roundel run`.
[[nodiscard]] bool is_horovodrun(std::string_view program);

/// Reads the program's name and the words after it. Under the name horovodrun, those are the words of
/// `roundel run`. A usage error becomes a Reply.
[[nodiscard]] Request parse_command_line(const std::vector<std::string>& words, Notes& notes);

}  // namespace roundel::launcher
