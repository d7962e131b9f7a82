#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace roundel {

/// Horovod's levels.
enum class LogLevel { kTrace, kDebug, kInfo, kWarning, kError, kFatal };

/// The launcher's diagnostics. Only its source includes spdlog. Use it on the loop's thread.
///
/// While a Log exists, log() passes lines of its level and above to its sink; others are dropped. Lines never
/// hold a worker's arguments or variables, which may be secrets.
class Log {
 public:
  Log(LogLevel level, bool timestamps, std::function<void(std::string)> sink);
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;
  ~Log();
};

void log(std::string_view message, LogLevel level = LogLevel::kInfo);

}  // namespace roundel
