#include "launcher/agents/timing.h"

#include <algorithm>
#include <charconv>

#include "launcher/text/refusal.h"
#include "launcher/text/values.h"

namespace roundel::launcher {
namespace {

std::optional<Duration> read_variable() {
  constexpr int kMaxSeconds = 86'400;
  const std::string text = variable("ROUNDEL_HOST_TIMEOUT");
  if (text.empty()) return std::nullopt;
  int seconds = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, seconds).ptr != end || seconds < 1 || seconds > kMaxSeconds) {
    refuse("ROUNDEL_HOST_TIMEOUT must be a whole number of seconds from 1 to ", kMaxSeconds, ", not '", text,
           "'");
  }
  return std::chrono::seconds(seconds);
}

}  // namespace

Timing Timing::from_environment(bool rescales, std::optional<Duration> host_timeout) {
  constexpr int kBeatsPerLimit = 8;
  constexpr Duration kElasticTimeout{5'000};
  const std::optional<Duration> inherited = read_variable();
  Timing timing;
  timing.host_timeout =
      host_timeout.value_or(inherited.value_or(rescales ? kElasticTimeout : timing.host_timeout));
  timing.silence_limit = std::max(inherited.value_or(timing.silence_limit), timing.host_timeout);
  timing.heartbeat = std::min(timing.heartbeat, timing.host_timeout / kBeatsPerLimit);
  return timing;
}

}  // namespace roundel::launcher
