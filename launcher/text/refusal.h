#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/failure.h"

// How the launcher talks about what a user has typed.

namespace roundel::launcher {

/// Remarks on input that was accepted all the same. Each is one line, without the program's name.
using Notes = std::vector<std::string>;

/// The text made fit for one line of a message: control characters are spelled out, and a long one is cut.
[[nodiscard]] std::string one_line(std::string_view text);

/// The same, in single quotes.
[[nodiscard]] std::string in_quotes(std::string_view text);

/// The candidate that `word` is probably a misspelling of, or an empty view.
[[nodiscard]] std::string_view likely_meant(std::string_view word,
                                            const std::vector<std::string_view>& candidates);

/// "a", "a or b", "a, b or c".
[[nodiscard]] std::string enumerate(const std::vector<std::string_view>& items, std::string_view conjunction);

}  // namespace roundel::launcher
