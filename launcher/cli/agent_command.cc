#include "launcher/cli/adopt_command.h"
#include "launcher/cli/daemon_flags.h"
#include "launcher/cli/subcommands.h"

namespace roundel::launcher {
namespace {

constexpr std::string_view kAgentIntroduction =
    R"(Stands on a host, and runs the jobs of every launcher that has its key, as the user that it runs as.

  roundel keygen cluster.key
  roundel agent --listen 0.0.0.0 --key cluster.key
  roundel run --agents --key cluster.key -H gpu1:4,gpu2:4 python train.py

Usage: roundel agent --listen ADDRESS --key FILE [options]
)";

constexpr std::string_view kKeygenHelp =
    R"(Writes a new key for standing agents, pods and their launchers. Whoever has it can run any command
on those hosts, so only its owner may read the file.

Usage: roundel keygen FILE
)";

}  // namespace

FlagGroups agent_flags() {
  return {{"Options",
           {{"--listen", "ADDRESS[:PORT]",
             "Where to listen; 0.0.0.0 or [::] is everywhere (default port: 7117)", "address"},
            {"--key", "FILE", "From `roundel keygen`"},
            {"--slots", "N",
             "How many workers all jobs together may have (default: one per GPU, or else per core)"},
            {"--check", "ADDRESS[:PORT]", "Do not listen, but ask that agent for its health", "address"},
            kHelpFlag}}};
}

Request parse_agent(std::span<const std::string> words, Notes& notes) {
  if (words.empty()) return ServeAgent{};
  if (words.size() == 1 && (words[0] == kListGpus || words[0] == kListGpusAndNccl))
    return ListGpus{.with_nccl = words[0] == kListGpusAndNccl};
  if (words.size() == 2 && words[0] == kAdoptFlag) return parse_adopt(words[1]);
  if (words[0] == kLaunchAdoptedFlag) return parse_adopted_job(words.subspan(1), notes);
  const FlagGroups flags = agent_flags();
  const Arguments arguments(flags, words);
  if (arguments.has("--help")) return Reply{0, concat(kAgentIntroduction, describe_flags(flags))};
  arguments.refuse_command("agent");
  const Given* address = arguments.find("address");
  if (address == nullptr)
    refuse("say where the agent listens, as in: roundel agent --listen 0.0.0.0 --key FILE");
  if (!arguments.has("--key")) {
    refuse(address->origin,
           " needs --key FILE, since an agent runs whatever its callers ask; make one with "
           "`roundel keygen FILE`");
  }
  if (address->origin == "--check")
    return CheckDaemon{parse_address(*address, "localhost", kAgentPort, 1),
                       read_key(arguments.text("--key"))};
  ServeDaemon request{parse_address(*address, "::", kAgentPort, 0), read_key(arguments.text("--key")),
                      arguments.whole("--slots", 1, kMaxSlots).value_or(0)};
  note_if_readable_by_all(arguments.text("--key"), notes);
  return request;
}

Request parse_keygen(std::span<const std::string> words, Notes& /*notes*/) {
  const Arguments arguments(only_help_flag(), words);
  if (arguments.has("--help")) return Reply{0, std::string(kKeygenHelp)};
  if (arguments.command().size() != 1) refuse("name one file for the key, as in: roundel keygen cluster.key");
  return MakeKey{arguments.command().front()};
}

}  // namespace roundel::launcher
