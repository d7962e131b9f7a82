#include "launcher/timing.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "common/concat.h"
#include "common/failure.h"

namespace roundel::launcher {

namespace {

std::optional<Duration> read_variable() {
  constexpr int kMaxSeconds = 86'400;
  const char* variable = std::getenv("ROUNDEL_HOST_TIMEOUT");
  const std::string_view text = variable != nullptr ? variable : "";
  if (text.empty()) return std::nullopt;
  int seconds = 0;
  if (std::from_chars(text.begin(), text.end(), seconds).ptr != text.end() || seconds < 1 ||
      seconds > kMaxSeconds) {
    throw Failure(Failure::Kind::kInvalidArgument,
                  concat("ROUNDEL_HOST_TIMEOUT must be a whole number of seconds from 1 to ", kMaxSeconds,
                         ", not '", text, "'"));
  }
  return std::chrono::seconds(seconds);
}

}  // namespace

Timing Timing::from_environment(const ElasticOptions& options) {
  constexpr int kBeatsPerLimit = 8;
  constexpr Duration kElasticTimeout{5'000};
  const std::optional<Duration> variable = read_variable();
  Timing timing;
  timing.host_timeout = variable.value_or(options.policy.rescales() ? kElasticTimeout : timing.host_timeout);
  if (options.host_timeout) timing.host_timeout = *options.host_timeout;
  timing.silence_limit = std::max(variable.value_or(timing.silence_limit), timing.host_timeout);
  timing.heartbeat = std::min(timing.heartbeat, timing.host_timeout / kBeatsPerLimit);
  return timing;
}

}  // namespace roundel::launcher
