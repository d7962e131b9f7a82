#include "launcher/membership/verdict.h"

#include <algorithm>

#include "common/concat.h"
#include "common/ranks.h"

namespace roundel::launcher {
namespace {

/// "0-2, 5".
std::string line_about(const std::vector<uint32_t>& ranks, std::string_view what) {
  if (ranks.empty()) return {};
  return concat("  ", list_ranks(std::vector<int>(ranks.begin(), ranks.end())), ' ', what, '\n');
}

}  // namespace

void Verdict::consider(Blame blame, Cause cause) {
  if (cause.rank) (blame == Blame::kOwn ? failed_too_ : failed_as_a_result_).push_back(*cause.rank);
  if (blame >= blame_) return;
  blame_ = blame;
  cause_ = std::move(cause);
}

std::string Verdict::summary(Duration elapsed, std::string_view evidence) const {
  if (!failed()) return {};
  const auto tenths = elapsed.count() / 100;
  const std::vector<uint32_t> halted = stopped();
  return concat(
      "roundel: job failed after ", tenths / 10, '.', tenths % 10, " s: ", cause_.reason, '\n', evidence,
      cause_.context.empty() ? "" : concat("  before that: ", cause_.context, '\n'),
      line_about(failed_too(), "failed too"), line_about(failed_as_a_result(), "failed as a result"),
      line_about(halted, halted.size() == 1 ? "was stopped as a result" : "were stopped as a result"));
}

std::vector<uint32_t> Verdict::others(std::vector<uint32_t> ranks) const {
  if (cause_.rank) std::erase(ranks, *cause_.rank);
  // A worker that says that no other could go on is considered then, and again when it ends.
  std::ranges::sort(ranks);
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  return ranks;
}

}  // namespace roundel::launcher
