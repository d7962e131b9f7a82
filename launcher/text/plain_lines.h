#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace roundel::launcher {

/// The last `count` lines of a text that are not blank, fit to be quoted: without colours or other control
/// codes, a progress bar in its final state only, and a very long line cut short.
[[nodiscard]] std::vector<std::string> last_plain_lines(std::string_view text, size_t count);

/// Each line behind `margin`.
[[nodiscard]] std::string behind_margin(std::string_view margin, const std::vector<std::string>& lines);

}  // namespace roundel::launcher
