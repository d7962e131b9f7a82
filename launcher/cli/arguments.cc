#include "launcher/cli/arguments.h"

#include <algorithm>

#include "launcher/cli/text/refusal.h"
#include "launcher/cli/text/values.h"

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
  const std::string_view name = word.substr(0, word.find('='));
  std::optional<std::string_view> value;
  if (name.size() < word.size()) value = word.substr(name.size() + 1);

  // The map's order puts the name itself first, and then all that begin with it.
  std::vector<std::string_view> completions;
  std::vector<const Flag*> flags;
  for (auto at = spellings.lower_bound(name); at != spellings.end() && at->first.starts_with(name); ++at) {
    if (at->first == name) return {at->first, at->second, value};
    if (std::find(flags.begin(), flags.end(), at->second) != flags.end()) continue;
    completions.push_back(at->first);
    flags.push_back(at->second);
  }
  if (flags.size() == 1) return {completions[0], flags[0], value};
  if (flags.size() > 1 && name.size() > 2) {
    refuse(name, " is ambiguous; write ", enumerate(completions, "or"));
  }
  for (const size_t length : {3, 2}) {
    const auto found = spellings.find(word.substr(0, length));
    if (found == spellings.end() || found->second->value.empty()) continue;
    return {found->first, found->second, word.substr(length)};
  }
  refuse_unknown(name, spellings);
}

}  // namespace

Arguments::Arguments(const FlagGroups& groups, std::span<const std::string> words) {
  const Spellings spellings = spellings_of(groups);
  std::map<std::string_view, const Flag*> setters;
  auto word = words.begin();
  while (word != words.end() && word->size() > 1 && word->starts_with('-')) {
    const std::string& typed = *word++;
    if (typed == "--") break;
    auto [name, flag, value] = recognise(typed, spellings);
    if (!flag->refusal.empty()) refuse(name, ": ", flag->refusal);
    if (flag->value.empty()) {
      if (value) refuse(name, " takes no value; drop the '=' and what follows it");
      value = flag->constant;
    } else if (!value) {
      if (word == words.end()) refuse(name, " needs a value, as in ", name, ' ', flag->value);
      if (looks_like_flag(*word)) {
        refuse(name, " needs a value; for one that begins with '-', write ", name, '=', flag->value);
      }
      value = *word++;
    }
    std::vector<Given>& values = settings_[std::string(flag->setting())];
    if (setters.emplace(flag->setting(), flag).first->second != flag) {
      refuse(values.back().origin, " and ", name, " exclude each other; drop one");
    }
    values.push_back({std::string(*value), std::string(name)});
  }
  command_.assign(word, words.end());
}

std::span<const Given> Arguments::all(std::string_view key) const {
  const auto found = settings_.find(key);
  if (found == settings_.end()) return {};
  return found->second;
}

const Given* Arguments::find(std::string_view key) const {
  const std::span<const Given> values = all(key);
  return values.empty() ? nullptr : &values.back();
}

std::string Arguments::text(std::string_view key) const {
  const Given* given = find(key);
  if (given == nullptr) return "";
  if (given->value.empty()) refuse(given->origin, " is empty; give it a value, or leave it out");
  return given->value;
}

std::optional<uint32_t> Arguments::whole(std::string_view key, uint32_t least, uint32_t most) const {
  const Given* given = find(key);
  if (given == nullptr) return std::nullopt;
  return parse_whole(given->origin, given->value, least, most);
}

void Arguments::fall_back(std::string_view key, Given given) {
  if (!has(key)) settings_[std::string(key)].push_back(std::move(given));
}

}  // namespace roundel::launcher
