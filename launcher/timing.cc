#include "launcher/timing.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "common/concat.h"
#include "common/failure.h"

namespace roundel::launcher {

Timing Timing::from_environment() {
  constexpr int kMaxSeconds = 86'400;
  constexpr int kBeatsPerLimit = 8;
  const char* variable = std::getenv("ROUNDEL_HOST_TIMEOUT");
  const std::string_view text = variable != nullptr ? variable : "";
  if (text.empty()) return {};
  int seconds = 0;
  if (std::from_chars(text.begin(), text.end(), seconds).ptr != text.end() || seconds < 1 ||
      seconds > kMaxSeconds) {
    throw Failure(Failure::Kind::kInvalidArgument,
                  concat("ROUNDEL_HOST_TIMEOUT must be a whole number of seconds from 1 to ", kMaxSeconds,
                         ", not '", text, "'"));
  }
  const Duration limit = std::chrono::seconds(seconds);
  return {std::min(Timing().heartbeat, limit / kBeatsPerLimit), limit};
}

}  // namespace roundel::launcher
