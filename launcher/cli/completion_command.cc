#include <algorithm>

#include "completion_scripts.h"
#include "launcher/cli/arguments.h"
#include "launcher/cli/command_line.h"
#include "launcher/cli/spelling.h"
#include "launcher/cli/subcommands.h"
#include "launcher/text/values.h"

// The scripts in completion/ know no flags. At each Tab they run `roundel completion --for WORD...`, with the
// words from the program's name to the one under the cursor. The answer is one line that says "files",
// "folders" or "command"; or the line "words" and then the candidates. After "--flag=" it is about the value.

namespace roundel::launcher {
namespace {

constexpr std::string_view kCompletionHelp =
    R"help(Prints the script that completes subcommands, flags and their values. Put one of these lines into your
shell's startup file:

  eval "$(roundel completion bash)"     # ~/.bashrc
  eval "$(roundel completion zsh)"      # ~/.zshrc, after compinit
  roundel completion fish | source      # ~/.config/fish/config.fish

Usage: roundel completion bash|zsh|fish
)help";

std::string offer(const std::vector<std::string_view>& words, std::string_view typed) {
  std::string answer = "words\n";
  for (const std::string_view word : words) {
    if (word.starts_with(typed)) answer += concat(word, '\n');
  }
  return answer;
}

/// `kind` is what the help calls the value: "FILE", or choices such as "numa|none".
std::string complete_value(std::string_view kind, std::string_view typed) {
  if (kind == "FILE") return "files\n";
  if (kind.starts_with("DIR")) return "folders\n";
  if (kind == "COMMAND") return "command\n";
  std::vector<std::string_view> choices = fields_of(kind, '|');
  std::erase_if(choices, [](std::string_view choice) { return choice.empty() || choice != lowered(choice); });
  return offer(choices, typed);
}

std::string complete_flag(const FlagGroups& groups, std::string_view typed) {
  if (const size_t equals = typed.find('='); equals != std::string_view::npos) {
    const Flag* flag = find_flag(groups, typed);
    return complete_value(flag == nullptr ? "" : flag->value, typed.substr(equals + 1));
  }
  const bool has_underscores = typed.find('_') != std::string_view::npos;
  std::vector<std::string> names;
  for (const FlagGroup& group : groups) {
    for (const Flag& flag : group.flags) {
      if (flag.help.empty()) continue;
      for (const std::string_view name : fields_of(flag.names, ' ')) {
        std::string& spelled = names.emplace_back(name);
        if (has_underscores) std::replace(spelled.begin() + 2, spelled.end(), '-', '_');
      }
    }
  }
  return offer({names.begin(), names.end()}, typed);
}

/// `words` follow the subcommand, and the last is being typed.
std::string complete_subcommand(const Subcommand& subcommand, std::span<const std::string> words) {
  const FlagGroups groups = subcommand.flags();
  const std::string& typed = words.back();
  const bool takes_command = subcommand.operand == "COMMAND";
  bool has_operand = false;
  for (size_t at = 0; at + 1 < words.size(); ++at) {
    const std::string& word = words[at];
    const bool is_last = at + 2 == words.size();
    if (word == "--") return is_last ? complete_value(subcommand.operand, typed) : "files\n";
    if (!word.starts_with('-')) {
      if (takes_command) return "files\n";
      has_operand = true;
      continue;
    }
    const Flag* flag = find_flag(groups, word);
    if (flag == nullptr || flag->value.empty() || word.find('=') != std::string::npos) continue;
    const size_t values = fields_of(flag->value, ' ').size();
    at += values;
    if (at + 1 >= words.size()) return complete_value(flag->value, typed);
  }
  if (typed.starts_with('-')) return complete_flag(groups, typed);
  return has_operand ? "files\n" : complete_value(subcommand.operand, typed);
}

std::string complete_words(std::span<const std::string> words) {
  if (words.size() < 2) return offer({}, "");
  const bool implies_run = is_horovodrun(words[0]);
  std::vector<std::string_view> names{"--help", "--version"};
  for (const Subcommand& subcommand : subcommands()) {
    if (implies_run ? subcommand.name == "run" : words.size() > 2 && subcommand.name == words[1])
      return complete_subcommand(subcommand, words.subspan(implies_run ? 1 : 2));
    names.push_back(subcommand.name);
  }
  return words.size() == 2 ? offer(names, words[1]) : offer({}, "");
}

}  // namespace

Request parse_completion(std::span<const std::string> words, Notes& /*notes*/) {
  if (!words.empty() && words[0] == "--for") return Reply{0, complete_words(words.subspan(1))};
  const Arguments arguments(only_help_flag(), words);
  if (arguments.has("--help")) return Reply{0, std::string(kCompletionHelp)};
  if (arguments.command().size() != 1) return Reply{kUsageStatus, std::string(kCompletionHelp)};
  const std::string& shell = arguments.command().front();
  if (shell == "bash") return Reply{0, kBashCompletion};
  if (shell == "zsh") return Reply{0, kZshCompletion};
  if (shell == "fish") return Reply{0, kFishCompletion};
  refuse("there is no completion for ", in_quotes(shell), "; name bash, zsh or fish");
}

}  // namespace roundel::launcher
