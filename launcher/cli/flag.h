#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace roundel::launcher {

/// One option of a subcommand. All of its texts are literals.
struct Flag {
  std::string_view names;  ///< Every spelling, with spaces between: "-np --num-proc".
  std::string_view value;  ///< What the help calls its value. Empty for a switch. With a space in it, the
                           ///< value is two words.
  std::string_view help;   ///< Empty keeps it out of the help.
  /// What it sets, if not the last of its names. Flags with one key exclude each other.
  std::string_view key = {};
  std::string_view constant = "1";  ///< The value of a switch.
  /// An abbreviation that fits older flags too means those. Set it, with newer(), on every flag that is
  /// added.
  bool is_newer = false;

  [[nodiscard]] std::string_view last_name() const { return names.substr(names.rfind(' ') + 1); }
  [[nodiscard]] std::string_view setting() const { return key.empty() ? last_name() : key; }
};

[[nodiscard]] constexpr Flag newer(Flag flag) {
  flag.is_newer = true;
  return flag;
}

/// A section of the help.
struct FlagGroup {
  std::string_view title;
  std::vector<Flag> flags;
};

using FlagGroups = std::vector<FlagGroup>;

inline constexpr Flag kHelpFlag{"-h --help", "", "Print this help"};

/// The options part of a subcommand's help: each group under its title, for a terminal of 100 columns.
[[nodiscard]] std::string describe_flags(const FlagGroups& groups);

}  // namespace roundel::launcher
