#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/cli/flag.h"

namespace roundel::launcher {

/// A value, and who gave it.
struct Given {
  std::string value;
  std::string origin;  ///< For messages: "-np", or "tuning.yaml:3: params.cache_capacity".
};

/// A subcommand's words, sorted into settings and a command. Only its source includes CLI11.
class Arguments {
 public:
  /// Throws Failure.
  Arguments(const FlagGroups& groups, std::span<const std::string> words);

  /// The last value for a flag's key, or null.
  [[nodiscard]] const Given* find(std::string_view key) const;
  [[nodiscard]] bool has(std::string_view key) const { return find(key) != nullptr; }

  /// Every value for the key, in order.
  [[nodiscard]] std::span<const Given> all(std::string_view key) const;

  /// The last value, or "" if there is none. Throws Failure for one that was given as empty.
  [[nodiscard]] std::string text(std::string_view key) const;

  /// The last value. Throws Failure unless it is a whole number in the range.
  [[nodiscard]] std::optional<uint32_t> whole(std::string_view key, uint32_t least, uint32_t most) const;

  /// Supplies a value from a file or a variable, unless the key has one.
  void fall_back(std::string_view key, Given given);
  /// The same with this process's variable of that name, unless it is empty.
  void fall_back_on_variable(std::string_view key, const char* name);

  [[nodiscard]] const std::vector<std::string>& command() const { return command_; }
  /// For a subcommand that takes options only. Throws Failure if there are further words.
  void refuse_command(std::string_view subcommand) const;

 private:
  std::map<std::string, std::vector<Given>, std::less<>> settings_;
  std::vector<std::string> command_;
};

}  // namespace roundel::launcher
