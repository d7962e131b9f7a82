#include "launcher/output/recent_output.h"

#include <algorithm>
#include <cstring>

#include "launcher/text/plain_lines.h"

namespace roundel::launcher {
namespace {

constexpr size_t kKeptBytes = 4096;
constexpr size_t kLines = 10;
constexpr size_t kLinesBesideErrors = 3;
// Two pipes do not keep the order of what was written to them.
constexpr Duration kClearlyLater{1'000};

constexpr std::string_view kTraceback = "Traceback (most recent call last)";
constexpr size_t kMaxTracebackBytes = 32 << 10;
constexpr Duration kShortlyBefore{30'000};

}  // namespace

void RecentOutput::note(uint32_t rank, bool is_stderr, std::string_view bytes, Time now) {
  if (bytes.empty()) return;
  Rank& state = ranks_[rank];
  Tail& tail = is_stderr ? state.errors : state.output;
  tail.bytes += bytes.substr(bytes.size() - std::min(bytes.size(), kKeptBytes));
  tail.bytes.erase(0, tail.bytes.size() - std::min(tail.bytes.size(), kKeptBytes));
  tail.written = now;
  if (!is_stderr) return;
  state.bytes_since_raised += bytes.size();
  if (::memmem(bytes.data(), bytes.size(), kTraceback.data(), kTraceback.size()) != nullptr) {
    state.raised = now;
    state.bytes_since_raised = 0;
  } else if (state.bytes_since_raised > kMaxTracebackBytes) {
    state.raised.reset();
  }
}

std::vector<std::string> RecentOutput::last_lines(uint32_t rank) const {
  const auto found = ranks_.find(rank);
  if (found == ranks_.end()) return {};
  const Rank& state = found->second;
  std::vector<std::string> lines = last_plain_lines(state.errors.bytes, kLines);
  const std::vector<std::string> output =
      last_plain_lines(state.output.bytes, lines.empty() ? kLines : kLinesBesideErrors);
  const bool output_last = state.output.written > state.errors.written + kClearlyLater;
  lines.insert(output_last ? lines.end() : lines.begin(), output.begin(), output.end());
  return lines;
}

std::optional<uint32_t> RecentOutput::raised_before(uint32_t rank) const {
  const auto found = ranks_.find(rank);
  if (found == ranks_.end()) return std::nullopt;
  const Time failed = found->second.raised.value_or(found->second.errors.written);
  std::optional<uint32_t> first;
  Time earliest = failed;
  for (const auto& [other, state] : ranks_) {
    const Time raised = state.raised.value_or(failed);
    if (raised >= earliest || raised < failed - kShortlyBefore) continue;
    first = other;
    earliest = raised;
  }
  return first;
}

}  // namespace roundel::launcher
