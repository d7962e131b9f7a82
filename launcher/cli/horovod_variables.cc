#include <array>
#include <cstdlib>
#include <limits>
#include <map>
#include <set>

#include "launcher/cli/horovod_settings.h"
#include "launcher/text/values.h"

namespace roundel::launcher {
namespace {

constexpr uint32_t kMaxNumber = std::numeric_limits<int32_t>::max();
// In the order of LogLevel.
constexpr auto kLevels =
    std::to_array<std::string_view>({"TRACE", "DEBUG", "INFO", "WARNING", "ERROR", "FATAL"});

std::optional<size_t> find_level(std::string_view text) {
  for (size_t level = 0; level < kLevels.size(); ++level) {
    if (lowered(kLevels[level]) == lowered(trim(text))) return level;
  }
  return std::nullopt;
}

size_t parse_level(const Given& given) {
  if (const std::optional<size_t> level = find_level(given.value)) return *level;
  refuse(given.origin, " must be ", enumerate({kLevels.begin(), kLevels.end()}, "or"), ", not ",
         in_quotes(given.value));
}

/// As Python prints it, for scripts that compare the text.
std::string real_text(double number) {
  const std::string text = concat(number);
  return is_digits(text) ? text + ".0" : text;
}

std::string exported_value(const HorovodSetting& setting, const Arguments& arguments, const Given& given) {
  const auto& [text, origin] = given;
  switch (setting.type) {
    case SettingType::kSwitch: return parse_truth(origin, text) ? "1" : "0";
    case SettingType::kOffSwitch: return parse_truth(origin, text) ? "0" : "1";
    case SettingType::kWhole: return concat(parse_whole(origin, text, 0, kMaxNumber));
    case SettingType::kMegabytes: return concat(uint64_t{parse_whole(origin, text, 0, kMaxNumber)} << 20);
    case SettingType::kReal: return real_text(parse_real(origin, text, kMaxNumber));
    case SettingType::kFraction: return real_text(parse_real(origin, text, 1));
    case SettingType::kPath: return arguments.text(setting.flag.setting());
    case SettingType::kLevel: return std::string(kLevels[parse_level(given)]);
    case SettingType::kController:
      // A switch gives its own name, so only a config file can be wrong.
      if (origin != concat("--", text) && lowered(trim(text)) != "gloo" && lowered(trim(text)) != "mpi") {
        refuse(origin, " must be gloo or mpi, not ", in_quotes(text));
      }
      break;
    case SettingType::kBackend:
      if (text != "roundel") {
        refuse(origin, " must be roundel, not ", in_quotes(text),
               "; leave it out to use the back end that the script names");
      }
      break;
    case SettingType::kText: break;
  }
  return text;
}

}  // namespace

std::vector<std::string> horovod_variables(const Arguments& arguments, Notes& notes) {
  std::vector<std::string> variables;
  std::set<std::string_view> seen;
  std::set<std::string_view> turned_on;
  std::map<std::string_view, std::vector<std::string_view>> moot_by_reason;
  for (const HorovodSetting& setting : horovod_settings()) {
    const Given* given = arguments.find(setting.flag.setting());
    if (given == nullptr || !seen.insert(setting.flag.setting()).second) continue;
    const std::string value = exported_value(setting, arguments, *given);
    if (!setting.moot.empty()) {
      const std::string_view origin = given->origin;
      moot_by_reason[setting.moot].push_back(origin.substr(origin.rfind(' ') + 1));
    }
    if (setting.variable.empty() || !(setting.needs.empty() || turned_on.contains(setting.needs))) continue;
    if (setting.type != SettingType::kSwitch || value == "1") turned_on.insert(setting.variable);
    variables.push_back(concat(setting.variable, '=', value));
  }
  for (const auto& [reason, names] : moot_by_reason) {
    notes.push_back(
        concat(enumerate(names, "and"), names.size() == 1 ? " has" : " have", " no effect: ", reason));
  }
  return variables;
}

LogOptions read_log_options(const Arguments& arguments) {
  LogOptions log{.verbose = arguments.has("--verbose")};
  if (const Given* given = arguments.find("--log-level")) {
    log.level = static_cast<LogLevel>(parse_level(*given));
  } else if (const char* inherited = std::getenv("HOROVOD_LOG_LEVEL")) {
    if (const std::optional<size_t> level = find_level(inherited)) log.level = static_cast<LogLevel>(*level);
  }
  if (const Given* given = arguments.find("--log-with-timestamp")) {
    log.timestamps = parse_truth(given->origin, given->value);
  } else if (const char* inherited = std::getenv("HOROVOD_LOG_HIDE_TIME")) {
    log.timestamps = std::string_view(inherited) != "1";
  }
  return log;
}

}  // namespace roundel::launcher
