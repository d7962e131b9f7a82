#pragma once

#include <span>
#include <string>

namespace roundel {

/// "rank 3", or "ranks 0-2, 5". `ranks` is sorted. A long list is cut short.
[[nodiscard]] std::string list_ranks(std::span<const int> ranks);

}  // namespace roundel
