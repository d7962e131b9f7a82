#include "launcher/cli/arguments.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "launcher/cli/spelling.h"
#include "launcher/text/refusal.h"
#include "launcher/text/values.h"

namespace roundel::launcher {
namespace {

/// Only the flags in use: CLI11 compares each new option with all others, which every launch would pay for.
void declare(const Respelled& words, CLI::App& app) {
  app.set_help_flag();
  std::map<const Flag*, CLI::Option*> declared;
  for (const Respelled::Use& use : words.uses) {
    const Flag& flag = *use.flag;
    if (declared.contains(&flag)) continue;
    const std::string name(flag.last_name());
    CLI::Option* option =
        flag.value.empty() ? app.add_flag(concat(name, '{', flag.constant, '}')) : app.add_option(name);
    option->take_all();
    for (const auto& [other, rival] : declared) {
      if (other->setting() == flag.setting()) option->excludes(rival);
    }
    declared.emplace(&flag, option);
  }
}

/// CLI11 knows each flag by one name. Errors use the one that the user chose, and add the fix.
void parse(const Respelled& words, CLI::App& app) {
  try {
    app.parse(std::vector<std::string>(words.options.rbegin(), words.options.rend()));
  } catch (const CLI::ArgumentMismatch&) {
    const auto& [flag, name] = words.uses.back();
    refuse(name, " needs a value, as in ", name, ' ', flag->value);
  } catch (const CLI::ParseError& error) {
    std::map<std::string_view, Respelled::Use> setters;
    for (const Respelled::Use& use : words.uses) {
      const Respelled::Use& first = setters.emplace(use.flag->setting(), use).first->second;
      if (first.flag != use.flag) refuse(first.name, " and ", use.name, " exclude each other; drop one");
    }
    refuse(error.what(), "; --help lists the options");
  }
}

}  // namespace

Arguments::Arguments(const FlagGroups& groups, std::span<const std::string> words) {
  Respelled respelled = respell(groups, words);
  CLI::App app;
  declare(respelled, app);
  parse(respelled, app);
  std::map<const Flag*, size_t> taken;
  for (const auto& [flag, name] : respelled.uses) {
    const CLI::results_t& values = app.get_option(std::string(flag->last_name()))->results();
    settings_[std::string(flag->setting())].push_back({values.at(taken[flag]++), std::string(name)});
  }
  command_ = std::move(respelled.command);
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

void Arguments::refuse_command(std::string_view subcommand) const {
  if (command_.empty()) return;
  refuse("`roundel ", subcommand, "` takes options only, not ", in_quotes(command_[0]),
         "; --help lists them");
}

void Arguments::fall_back(std::string_view key, Given given) {
  if (!has(key)) settings_[std::string(key)].push_back(std::move(given));
}

void Arguments::fall_back_on_variable(std::string_view key, const char* name) {
  if (const std::string value = variable(name); !value.empty()) fall_back(key, {value, name});
}

}  // namespace roundel::launcher
