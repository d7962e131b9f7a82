#include "launcher/membership/verdict.h"

#include <algorithm>

#include "common/concat.h"

namespace roundel::launcher {
namespace {

/// "0-2, 5".
std::string as_ranges(std::vector<uint32_t> ranks) {
  std::sort(ranks.begin(), ranks.end());
  std::string text;
  for (size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    text += concat(first == 0 ? "" : ", ", ranks[first], last == first ? "" : concat('-', ranks[last]));
  }
  return text;
}

}  // namespace

void Verdict::consider(Blame blame, int status, std::string reason, std::string context) {
  if (blame >= blame_) return;
  blame_ = blame;
  status_ = status;
  reason_ = std::move(reason);
  context_ = std::move(context);
}

std::string Verdict::summary(Duration elapsed) const {
  if (!failed()) return {};
  const auto tenths = elapsed.count() / 100;
  std::string text =
      concat("roundel: job failed after ", tenths / 10, '.', tenths % 10, " s: ", reason_, '\n');
  if (!context_.empty()) text += concat("  before that: ", context_, '\n');
  if (!stopped_.empty()) {
    const bool one = stopped_.size() == 1;
    text += concat(one ? "  rank " : "  ranks ", as_ranges(stopped_), one ? " was" : " were",
                   " stopped as a result\n");
  }
  return text;
}

}  // namespace roundel::launcher
