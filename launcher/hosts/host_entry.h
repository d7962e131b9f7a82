#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "launcher/hosts/host_list.h"

namespace roundel::launcher {

/// One line of a hostfile, or one item of -H.
struct HostEntry {
  std::vector<std::string> names;  ///< At least one.
  Host traits;                     ///< What holds for each of them. No name; no slots if none were given.
  std::string doubt;               ///< A note, if the entry probably does not say what its author meant.
};

/// As fields_of(), but the commas of "n[1,3]" separate nothing.
[[nodiscard]] std::vector<std::string_view> split_outside_brackets(std::string_view text, char separator);

/// The words of an entry. Blanks in brackets, around '=' and around the colon before slots separate nothing.
[[nodiscard]] std::vector<std::string> entry_words(std::string_view text);

/// Reads "[user@]pattern[:slots]" and the key=value words after it. `source` is the text that they came
/// from, for messages. Throws a Failure, to which the caller adds the place.
[[nodiscard]] HostEntry parse_host_entry(const std::vector<std::string>& words, std::string_view source);

}  // namespace roundel::launcher
