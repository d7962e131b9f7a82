#include "common/ranks.h"

#include "common/concat.h"

namespace roundel {

std::string list_ranks(std::span<const int> ranks) {
  constexpr int kMostRuns = 8;
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (size_t first = 0, runs = 0; first < ranks.size(); ++runs) {
    if (runs == kMostRuns) return concat(text, " and ", ranks.size() - first, " more");
    size_t last = first;
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    text += concat(first == 0 ? "" : ", ", ranks[first]);
    if (last != first) text += concat('-', ranks[last]);
    first = last + 1;
  }
  return text;
}

}  // namespace roundel
