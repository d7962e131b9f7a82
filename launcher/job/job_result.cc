#include "launcher/job/job_result.h"

#include <unistd.h>

#include "common/concat.h"
#include "launcher/job/recorded_error.h"
#include "launcher/output/console.h"
#include "launcher/text/plain_lines.h"

namespace roundel::launcher {
namespace {

constexpr size_t kRecordedLines = 60;

/// A rank's last lines, and the exception that it has recorded.
std::string quote_rank(const std::vector<std::string>& output, const std::optional<RecordedError>& error) {
  if (!error) return behind_margin("  | ", output);
  const std::vector<std::string> recorded =
      last_plain_lines(error->traceback.empty() ? error->message : error->traceback, kRecordedLines);
  // PyTorch puts "[rank0]: " before each line of a traceback that it prints.
  const bool is_repetition = !output.empty() && !recorded.empty() && !error->traceback.empty() &&
                             output.back().ends_with(recorded.back());
  return concat(is_repetition ? "" : behind_margin("  | ", output), "  it recorded this error:\n",
                behind_margin("  | ", recorded));
}

}  // namespace

std::vector<std::string> JobResult::last_output() const {
  if (verdict.cause().kind != Cause::Kind::kHost) return rank_output;
  for (const Witness& host : lost_hosts) {
    if (host.name == verdict.cause().host) return host.lines;
  }
  return {};
}

std::string JobResult::closing_lines() const {
  if (!verdict.failed()) return {};
  if (has_stepped_aside) return concat("roundel: ", verdict.cause().reason, '\n');
  std::string evidence = quote_rank(rank_output, RecordedError::parse(verdict.cause().error_file));
  // Ranks that all hit one bug have nothing to add.
  if (!earlier_traceback.lines.empty() && !evidence.ends_with(earlier_traceback.lines.back() + '\n')) {
    evidence += concat("  ", earlier_traceback.name, " had printed a traceback before that:\n",
                       behind_margin("  | ", earlier_traceback.lines));
  }
  std::string text = verdict.summary(elapsed, evidence);
  const size_t headline = text.find('\n');
  text.replace(0, headline, alarming(STDERR_FILENO, text.substr(0, headline)));
  for (const Witness& host : lost_hosts) text += behind_margin(concat("  ", host.name, " | "), host.lines);
  return text;
}

}  // namespace roundel::launcher
