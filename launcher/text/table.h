#pragma once

#include <chrono>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace roundel::launcher {

using Row = std::vector<std::string>;

/// A line for each row, with the cells in columns. The rows are of one length, which is not 0.
[[nodiscard]] std::string align(const std::vector<Row>& rows);

/// "1 host" or "2 hosts".
[[nodiscard]] std::string counted(size_t count, std::string_view noun);

/// "2026-03-02 09:39:42" in local time, or else "2026-03-02T08:39:42Z".
[[nodiscard]] std::string time_text(std::chrono::system_clock::time_point time, bool is_utc = false);

}  // namespace roundel::launcher
