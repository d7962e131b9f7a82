#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <vector>

#include "control/event_loop.h"

namespace roundel::launcher {

/// Finds the hosts whose heartbeats have stopped. Does no I/O and reads no clock.
class FailureDetector {
 public:
  struct Silence {
    std::vector<uint32_t> hosts;
    Duration limit;  ///< They have been silent for longer than this.
  };

  /// The second timeout holds if all hosts are silent, since the fault is then likelier to be the launcher's.
  FailureDetector(Duration timeout, Duration total_silence_timeout)
      : timeout_(timeout), total_silence_timeout_(std::max(timeout, total_silence_timeout)) {}

  /// A host is watched from its first heartbeat until forget().
  void hear(uint32_t host, Time now) { last_heard_[host] = now; }
  void forget(uint32_t host) { last_heard_.erase(host); }

  /// Call it several times within the timeout.
  [[nodiscard]] Silence check(Time now) {
    // If we were paused ourselves, the hosts' messages may be waiting to be read.
    const bool paused = last_check_ && now - *last_check_ > timeout_ / 2;
    last_check_ = now;
    bool hears_somebody = false;
    for (auto& [host, heard] : last_heard_) {
      if (paused) heard = now;
      hears_somebody = hears_somebody || now - heard <= timeout_ / 2;
    }
    // Once the first host is heard again, the others get a moment to be heard too.
    if (!hears_somebody) last_total_silence_ = now;
    const bool in_doubt = last_total_silence_ && now - *last_total_silence_ <= timeout_ / 2;
    Silence silence{.limit = in_doubt ? total_silence_timeout_ : timeout_};
    for (const auto& [host, heard] : last_heard_) {
      if (now - heard > silence.limit) silence.hosts.push_back(host);
    }
    return silence;
  }

 private:
  Duration timeout_;
  Duration total_silence_timeout_;
  std::map<uint32_t, Time> last_heard_;
  std::optional<Time> last_check_;
  std::optional<Time> last_total_silence_;
};

}  // namespace roundel::launcher
