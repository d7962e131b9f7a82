#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace roundel {

/// The pieces of `text` between separators. Empty ones are left out.
[[nodiscard]] inline std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  for (size_t begin = 0; begin < text.size();) {
    const size_t end = std::min(text.find(separator, begin), text.size());
    if (end > begin) pieces.emplace_back(text.substr(begin, end - begin));
    begin = end + 1;
  }
  return pieces;
}

}  // namespace roundel
