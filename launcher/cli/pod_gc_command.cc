#include "launcher/cli/arguments.h"
#include "launcher/cli/subcommands.h"
#include "launcher/text/refusal.h"
#include "launcher/text/values.h"

namespace roundel::launcher {
namespace {

constexpr std::string_view kPodGcIntroduction =
    R"(Removes the pods of these Kubernetes Jobs that a lost node leaves terminating, so that the Jobs replace
them. It ends when the Jobs have. The Helm chart runs it beside an elastic job, in a pod whose service
account may get the Jobs, and list, patch and delete pods.

Usage: roundel pod-gc JOB...
)";

}  // namespace

Request parse_pod_gc(std::span<const std::string> words, Notes& /*notes*/) {
  const FlagGroups flags = only_help_flag();
  const Arguments arguments(flags, words);
  const std::string help = concat(kPodGcIntroduction, describe_flags(flags));
  if (arguments.has("--help")) return Reply{0, help};
  if (arguments.command().empty()) return Reply{kUsageStatus, help};
  for (const std::string& job : arguments.command()) {
    if (job.empty() || job.starts_with('-') || !is_made_of_alphanumerics(job, ".-"))
      refuse(in_quotes(job), " cannot name a Job; write it as in: roundel pod-gc train train-launcher");
  }
  return PodGc{arguments.command()};
}

}  // namespace roundel::launcher
