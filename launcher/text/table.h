#pragma once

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

}  // namespace roundel::launcher
