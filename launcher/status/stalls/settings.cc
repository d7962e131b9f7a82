#include "launcher/status/stalls/settings.h"

#include <charconv>
#include <cstdlib>

#include "common/concat.h"
#include "common/failure.h"
#include "control/log.h"

namespace roundel::launcher {
namespace {

uint32_t number(const std::vector<std::string>& exports, const std::string& name, uint32_t fallback) {
  const char* inherited = std::getenv(name.c_str());
  std::string text = inherited == nullptr ? "" : inherited;
  for (const std::string& entry : exports) {
    if (entry.starts_with(name + '=')) text = entry.substr(name.size() + 1);
  }
  if (text.empty()) return fallback;
  uint32_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc() && end == text.data() + text.size()) return value;
  throw Failure(Failure::Kind::kInvalidArgument, concat(name, " must be a whole number, such as ", fallback));
}

}  // namespace

StallSettings StallSettings::from(const std::vector<std::string>& exports) {
  StallSettings settings;
  settings.enabled = number(exports, "HOROVOD_STALL_CHECK_DISABLE", 0) == 0;
  settings.warn_after =
      std::chrono::seconds(number(exports, "HOROVOD_STALL_CHECK_TIME_SECONDS", settings.warn_after.count()));
  settings.stop_after = std::chrono::seconds(number(exports, "HOROVOD_STALL_SHUTDOWN_TIME_SECONDS", 0));
  if (settings.stop_after.count() != 0 && settings.stop_after < settings.warn_after) {
    log(concat("the stall shutdown time of ", settings.stop_after.count(),
               " s is ignored, since it is below the warning time of ", settings.warn_after.count(),
               " s; lower that with --stall-check-warning-time-seconds"),
        LogLevel::kWarning);
    settings.stop_after = {};
  }
  return settings;
}

}  // namespace roundel::launcher
