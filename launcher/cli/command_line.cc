#include "launcher/cli/command_line.h"

#include <array>
#include <span>

#include "launcher/cli/run_command.h"
#include "launcher/cli/subcommands.h"

namespace roundel::launcher {
namespace {

using Words = std::span<const std::string>;

constexpr auto kSubcommands = std::to_array<Subcommand>({
    {"run", " [options] COMMAND [ARGUMENT...]", "Start a job",
     [](Words words, Notes& notes) { return parse_run(words, Dialect::kRoundel, notes); }, run_flags,
     "COMMAND"},
    {"status", " [--watch] [--json] [--stacks]", "Show a running job", parse_status, status_flags},
    {"drain", " HOST", "Take a host out of a running elastic job", parse_drain, drain_flags},
    {"checkpoint", " list|verify|export|now ...", "Look into checkpoints, get a model out, or ask for one",
     parse_checkpoint, checkpoint_flags, "list|verify|export|now"},
    {"doctor", " [options] [COMMAND]", "Check hosts and the links between them", parse_doctor, doctor_flags,
     "COMMAND"},
    {"bench", " [options]", "Time collective operations on your hosts", parse_bench, bench_flags},
    {"pod", " [options] -- COMMAND [ARGUMENT...]", "Be the entrypoint of a Kubernetes job's pods", parse_pod,
     pod_flags, "COMMAND"},
    {"pod-gc", " JOB...", "Have Kubernetes replace the pods of lost nodes", parse_pod_gc, only_help_flag},
    {"agent", " --listen ADDRESS --key FILE", "Serve jobs on this host, with no SSH", parse_agent,
     agent_flags},
    {"keygen", " FILE", "Make the key for agents and pods", parse_keygen, only_help_flag, "FILE"},
    {"completion", " bash|zsh|fish", "Print the script that completes these commands in a shell",
     parse_completion, only_help_flag, "bash|zsh|fish"},
});

std::string overview() {
  std::string text = "Usage:\n";
  for (const Subcommand& subcommand : kSubcommands) {
    text += concat("  roundel ", subcommand.name, subcommand.synopsis, "\n      ", subcommand.purpose, '\n');
  }
  return text + "  roundel --version\n\nSee `roundel SUBCOMMAND --help` for examples and options.\n";
}

Request parse_roundel(Words words, Notes& notes) {
  if (words.empty()) return Reply{kUsageStatus, overview()};
  const std::string& first = words.front();
  for (const Subcommand& subcommand : kSubcommands) {
    if (first == subcommand.name) return subcommand.parse(words.subspan(1), notes);
  }
  if (first == "--version" || first == "-v") return Reply{0, kVersionLine};
  if (first == "--help" || first == "-h") return Reply{0, overview()};
  return Reply{kUsageStatus, concat("roundel: ", in_quotes(first), " is not a subcommand\n", overview())};
}

}  // namespace

std::span<const Subcommand> subcommands() { return kSubcommands; }

bool is_horovodrun(std::string_view program) {
  return program.substr(program.rfind('/') + 1) == "horovodrun";
}

Request parse_command_line(const std::vector<std::string>& words, Notes& notes) {
  if (words.empty()) return parse_roundel({}, notes);
  const std::string_view program = words.front();
  const Words rest = Words(words).subspan(1);
  try {
    if (is_horovodrun(program)) return parse_run(rest, Dialect::kHorovod, notes);
    return parse_roundel(rest, notes);
  } catch (const Failure& failure) {
    return Reply{kUsageStatus, concat("roundel: ", failure.what(), '\n')};
  }
}

}  // namespace roundel::launcher
