#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/cli/flag.h"

// horovodrun's users rely on spellings of Python's argparse that CLI11 lacks: long names with one dash,
// "-np3", "-p=22", and any unambiguous beginning of a name. torchrun's write "_" for "-". This step rewrites
// them.

namespace roundel::launcher {

struct Respelled {
  struct Use {
    const Flag* flag = nullptr;
    std::string_view name;  ///< The one that the user chose, in full.
  };

  std::vector<std::string> options;  ///< Each flag under its last name, with any value as the next word.
  std::vector<Use> uses;             ///< One for each flag in `options`.
  std::vector<std::string> command;  ///< From the first word that is no flag, or after "--".
};

/// The result points into `groups`. Throws Failure.
[[nodiscard]] Respelled respell(const FlagGroups& groups, std::span<const std::string> words);

/// The flag that a word means, with or without a value after '='. Null if it means none, is ambiguous, or
/// has its value as in "-np3".
[[nodiscard]] const Flag* find_flag(const FlagGroups& groups, std::string_view word);

}  // namespace roundel::launcher
