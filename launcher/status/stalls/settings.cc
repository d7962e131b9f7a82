#include "launcher/status/stalls/settings.h"

#include <algorithm>
#include <charconv>

#include "common/failure.h"
#include "control/log.h"
#include "launcher/text/values.h"

namespace roundel::launcher {
namespace {

constexpr const char* kWarningTime = "HOROVOD_STALL_CHECK_TIME_SECONDS";
constexpr const char* kShutdownTime = "HOROVOD_STALL_SHUTDOWN_TIME_SECONDS";
constexpr const char* kCheckIsOff = "HOROVOD_STALL_CHECK_DISABLE";

}  // namespace

StallVariables::StallVariables(const std::vector<std::string>& exports)
    : values_{{kWarningTime, 60}, {kShutdownTime, 0}, {kCheckIsOff, 0}} {
  for (const std::string name : {kWarningTime, kShutdownTime, kCheckIsOff}) {
    std::string text = variable(name.c_str());
    for (const std::string& entry : exports) {
      if (entry.starts_with(name + '=')) text = entry.substr(name.size() + 1);
    }
    if (text.empty()) continue;
    set(name, text);
    known_entries_.insert(concat(name, '=', text));
  }
}

bool StallVariables::adopt(const std::vector<std::string>& entries) {
  bool has_changed = false;
  for (const std::string& entry : entries) {
    const std::string name = entry.substr(0, entry.find('='));
    if (name == entry || !values_.contains(name) || !known_entries_.insert(entry).second) continue;
    try {
      set(name, entry.substr(name.size() + 1));
      has_changed = true;
    } catch (const Failure& failure) {
      log(concat("the program's ", entry, " is ignored: ", failure.what()), LogLevel::kWarning);
    }
  }
  return has_changed;
}

void StallVariables::set(const std::string& name, const std::string& text) {
  uint32_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size())
    refuse(name, " must be a whole number, such as ", values_.at(name));
  values_.at(name) = value;
}

StallSettings StallVariables::settings(const Policy& policy, Duration link_timeout, bool keeps_ranks) const {
  using std::chrono::seconds;
  const uint32_t warn_after = values_.at(kWarningTime);
  const uint32_t stop_after = values_.at(kShutdownTime);
  StallSettings settings{seconds(std::max(warn_after, 1U)), policy.hang_timeout};
  if (values_.at(kCheckIsOff) != 0) {
    settings.warn_after.reset();
  } else if (stop_after != 0 && stop_after < warn_after) {
    log(concat("the stall shutdown time of ", stop_after,
               " s is ignored, since it is below the warning time of ", warn_after,
               " s; lower that with --stall-check-warning-time-seconds, or use --hang-timeout"),
        LogLevel::kWarning);
  } else if (stop_after != 0 && !settings.hang_timeout) {
    settings.hang_timeout = seconds(stop_after);
    settings.hang_timeout_name = "the stall shutdown time";
  }
  settings.times_joins = policy.hang_timeout || !policy.is_static();
  if (policy.rescales()) settings.link_patience = link_timeout + seconds(4);
  if (settings.hang_timeout) return settings;
  const char* outcome = policy.rescales()    ? "a rank that hangs is replaced"
                        : policy.is_static() ? "a hang fails it"
                                             : "a hang restarts it";
  settings.advice =
      concat("\n  The job waits for as long as it takes. With --hang-timeout SECONDS, ", outcome);
  if (keeps_ranks) {
    settings.hang_timeout = std::chrono::minutes(30);
    settings.hang_timeout_name = "the default of --hang-timeout";
    settings.is_hang_timeout_default = true;
    settings.advice =
        concat("\n  The job waits for 30 minutes, or for --hang-timeout SECONDS. Then ", outcome);
  }
  return settings;
}

}  // namespace roundel::launcher
