#pragma once

#include <string>
#include <string_view>

namespace roundel::runtime {

/// A user's text as one line of valid UTF-8: control characters and stray bytes become \xNN, and what does
/// not fit into `max_bytes` becomes "...".
[[nodiscard]] std::string printable(std::string_view text, size_t max_bytes);

/// A name for use in a message: printable, shortened, and in quotes.
[[nodiscard]] std::string in_quotes(std::string_view name);

}  // namespace roundel::runtime
