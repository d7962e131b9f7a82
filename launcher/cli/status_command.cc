#include "launcher/cli/arguments.h"
#include "launcher/cli/subcommands.h"

namespace roundel::launcher {
namespace {

constexpr std::string_view kStatusIntroduction =
    R"(Shows your running job: each rank's host, process, state and last operation, the step rate,
the slowest rank, and recent changes. Use it where the job's launcher runs.

Usage: roundel status [options]
)";

constexpr std::string_view kDrainIntroduction =
    R"(Takes a host out of your elastic job at the next commit, and waits until it has left. No step is
lost. Use it where the job's launcher runs.

Usage: roundel drain [options] HOST
)";

}  // namespace

FlagGroups status_flags() {
  return {{"Options",
           {{"--watch", "", "Show it again every second, until the job ends"},
            {"--json", "", "As one line of JSON"},
            {"--stacks", "", "With each Python worker's stack"},
            kJobFlag,
            kHelpFlag}}};
}

Request parse_status(std::span<const std::string> words, Notes& /*notes*/) {
  const FlagGroups flags = status_flags();
  const Arguments arguments(flags, words);
  if (arguments.has("--help")) return Reply{0, concat(kStatusIntroduction, describe_flags(flags))};
  arguments.refuse_command("status");
  return StatusQuery{arguments.whole("--job", 1, INT32_MAX), arguments.has("--watch"),
                     arguments.has("--json"), arguments.has("--stacks")};
}

FlagGroups drain_flags() { return {{"Options", {kJobFlag, kHelpFlag}}}; }

Request parse_drain(std::span<const std::string> words, Notes& /*notes*/) {
  const FlagGroups flags = drain_flags();
  const Arguments arguments(flags, words);
  if (arguments.has("--help")) return Reply{0, concat(kDrainIntroduction, describe_flags(flags))};
  const std::vector<std::string>& hosts = arguments.command();
  if (hosts.size() != 1 || hosts[0].empty() || hosts[0].size() > kMaxNameBytes)
    refuse("name one host, after any options, as in: roundel drain gpu2");
  return StatusQuery{.job = arguments.whole("--job", 1, INT32_MAX), .drain = hosts[0]};
}

}  // namespace roundel::launcher
