#include "launcher/cli/spelling.h"

#include <algorithm>
#include <map>
#include <optional>

#include "launcher/text/refusal.h"
#include "launcher/text/values.h"

namespace roundel::launcher {
namespace {

using Spellings = std::map<std::string_view, const Flag*>;

/// A word, recognised.
struct Match {
  std::string_view name;
  const Flag* flag = nullptr;
  std::optional<std::string_view> joined_value;
};

Spellings spellings_of(const FlagGroups& groups) {
  Spellings spellings;
  for (const FlagGroup& group : groups) {
    for (const Flag& flag : group.flags) {
      for (const std::string_view name : fields_of(flag.names, ' ')) spellings.emplace(name, &flag);
    }
  }
  return spellings;
}

bool looks_like_flag(std::string_view word) {
  if (word.size() < 2 || word[0] != '-') return false;
  const bool is_number = word.find_first_not_of("0123456789.", 1) == std::string_view::npos;
  return !is_number && word.substr(0, word.find('=')).find(' ') == std::string_view::npos;
}

[[noreturn]] void refuse_unknown(std::string_view name, const Spellings& spellings) {
  std::vector<std::string_view> names;
  for (const auto& [known, flag] : spellings) names.push_back(known);
  const std::string_view meant = name.size() > 3 ? likely_meant(name, names) : "";
  refuse("unknown option ", in_quotes(name), "; ",
         meant.empty() ? "--help lists the options" : concat("did you mean ", meant, '?'));
}

Match recognise(std::string_view word, const Spellings& spellings) {
  const std::string_view typed = word.substr(0, word.find('='));
  std::string name(typed);
  if (name.starts_with("--")) std::ranges::replace(name, '_', '-');
  std::optional<std::string_view> value;
  if (name.size() < word.size()) value = word.substr(name.size() + 1);

  // The map's order puts the name itself first, and then all that begin with it.
  std::vector<std::string_view> completions;
  std::vector<const Flag*> flags;
  std::vector<Match> older;
  for (auto at = spellings.lower_bound(name); at != spellings.end() && at->first.starts_with(name); ++at) {
    if (at->first == name) return Match{at->first, at->second, value};
    if (std::find(flags.begin(), flags.end(), at->second) != flags.end()) continue;
    completions.push_back(at->first);
    flags.push_back(at->second);
    if (!at->second->is_newer) older.push_back({at->first, at->second, value});
  }
  if (older.size() == 1) return older[0];
  if (flags.size() == 1) return Match{completions[0], flags[0], value};
  if (flags.size() > 1 && name.size() > 2) {
    refuse(typed, " is ambiguous; write ", enumerate(completions, "or"));
  }
  for (const size_t length : {3, 2}) {
    const auto found = spellings.find(word.substr(0, length));
    if (found == spellings.end() || found->second->value.empty()) continue;
    return Match{found->first, found->second, word.substr(length)};
  }
  refuse_unknown(typed, spellings);
}

}  // namespace

Respelled respell(const FlagGroups& groups, std::span<const std::string> words) {
  const Spellings spellings = spellings_of(groups);
  Respelled result;
  auto word = words.begin();
  while (word != words.end() && word->size() > 1 && word->starts_with('-')) {
    const std::string& typed = *word++;
    if (typed == "--") break;
    const auto [name, flag, joined_value] = recognise(typed, spellings);
    result.uses.push_back({flag, name});
    result.options.emplace_back(flag->last_name());
    if (joined_value) {
      if (flag->value.empty()) refuse(name, " takes no value; drop the '=' and what follows it");
      result.options.emplace_back(*joined_value);
    } else if (!flag->value.empty() && word != words.end()) {
      // CLI11 would take it for the value.
      if (looks_like_flag(*word)) {
        refuse(name, " needs a value; for one that begins with '-', write ", name, '=', flag->value);
      }
      result.options.push_back(*word++);
      const bool takes_two = flag->value.find(' ') != std::string_view::npos;
      if (takes_two && word != words.end() && is_digits(*word)) result.options.back() += ' ' + *word++;
    }
  }
  result.command.assign(word, words.end());
  return result;
}

const Flag* find_flag(const FlagGroups& groups, std::string_view word) try {
  const Match match = recognise(word, spellings_of(groups));
  return match.joined_value && word.find('=') == std::string_view::npos ? nullptr : match.flag;
} catch (const Failure&) {
  return nullptr;
}

}  // namespace roundel::launcher
