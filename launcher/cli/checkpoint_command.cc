#include "launcher/cli/arguments.h"
#include "launcher/cli/subcommands.h"
#include "launcher/text/refusal.h"

namespace roundel::launcher {
namespace {

constexpr std::string_view kCheckpointIntroduction =
    R"(Works with what a job writes to its --checkpoint-dir. PATH is that folder, or one commit in it.

Usage:
  roundel checkpoint list PATH           A folder's checkpoints, or one commit's tensors
  roundel checkpoint verify PATH         Read each, and exit with 1 if one is damaged
  roundel checkpoint export PATH FILE    Write the newest whole one's tensors as safetensors
  roundel checkpoint now                 Have your running job write its newest commit, and wait for that
)";

}  // namespace

FlagGroups checkpoint_flags() {
  return {
      {"Options",
       {{"--only", "NAME", "export: this attribute of the state alone, such as model, under its own keys"},
        kJobFlag,
        kHelpFlag}}};
}

Request parse_checkpoint(std::span<const std::string> words, Notes& /*notes*/) {
  const FlagGroups flags = checkpoint_flags();
  // Options may stand anywhere, though the parser takes the first other word for the start of a command.
  std::vector<std::string> options;
  std::vector<std::string> others;
  for (size_t i = 0; i < words.size(); ++i) {
    const bool is_value = i != 0 && (words[i - 1] == "--only" || words[i - 1] == "--job");
    (is_value || words[i].starts_with('-') ? options : others).push_back(words[i]);
  }
  const Arguments arguments(flags, options);
  const std::string help = concat(kCheckpointIntroduction, describe_flags(flags));
  if (arguments.has("--help")) return Reply{0, help};
  if (others.empty()) return Reply{kUsageStatus, help};

  const std::string& verb = others[0];
  const auto require = [&](size_t paths, std::string_view example) {
    if (others.size() != paths + 1) refuse("write it as in: roundel checkpoint ", verb, example);
    if (arguments.has("--only") && verb != "export") refuse("--only is for `roundel checkpoint export`");
    if (arguments.has("--job") && verb != "now") refuse("--job is for `roundel checkpoint now`");
  };
  if (verb == "now") {
    require(0, "");
    return StatusQuery{.job = arguments.whole("--job", 1, INT32_MAX), .asks_for_checkpoint = true};
  }
  if (verb == "export") {
    require(2, " /shared/run7 model.safetensors");
    return CheckpointTask{CheckpointTask::Verb::kExport, others[1], others[2], arguments.text("--only")};
  }
  if (verb != "list" && verb != "verify")
    refuse(in_quotes(verb), " is not a command for checkpoints; use list, verify, export or now");
  require(1, " /shared/run7");
  return CheckpointTask{verb == "list" ? CheckpointTask::Verb::kList : CheckpointTask::Verb::kVerify,
                        others[1]};
}

}  // namespace roundel::launcher
