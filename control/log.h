#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace roundel {

/// Horovod's levels.
enum class LogLevel { kTrace, kDebug, kInfo, kWarning, kError, kFatal };

/// Timestamped diagnostics, for --verbose. The project's only door to spdlog. Use it on the loop's thread.
///
/// While a Log exists, log() passes whole lines to its sink; otherwise they are dropped. Lines never hold a
/// worker's arguments or variables, which may be secrets.
class Log {
 public:
  explicit Log(std::function<void(std::string)> sink);
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;
  ~Log();
};

void log(std::string_view message);

}  // namespace roundel
