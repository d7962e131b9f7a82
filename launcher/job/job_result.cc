#include "launcher/job/job_result.h"

#include <unistd.h>

#include "common/concat.h"
#include "launcher/output/console.h"
#include "launcher/text/plain_lines.h"

namespace roundel::launcher {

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
  std::string evidence = behind_margin("  | ", rank_output);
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
