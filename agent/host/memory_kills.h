#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "agent/host/cgroup.h"
#include "control/child.h"
#include "control/event_loop.h"

namespace roundel::agent {

/// Tells whether a worker's failure came from a lack of memory. The cgroup counts the kernel's kills but does
/// not name the victims, so only a recent one is evidence. Use it on the loop's thread.
class MemoryKills {
 public:
  /// Keeps the reference. Kills from before this moment do not count. `warn` gets the end of a sentence about
  /// this host, once, if memory nears its limit: a kill that takes the agent too leaves nobody to explain it.
  MemoryKills(EventLoop& loop, const Cgroups& cgroups, std::function<void(const std::string&)> warn);

  /// For a worker that has just ended: what to add to Exit::describe(), if there is evidence.
  [[nodiscard]] std::optional<std::string> explain(const Exit& exit);

 private:
  void sample();
  void warn_if_nearly_full();

  const Cgroups& cgroups_;
  std::function<void(const std::string&)> warn_;  ///< Null once there is no more to say.
  uint64_t count_;
  std::optional<Time> last_kill_;
  Timer next_sample_;
};

}  // namespace roundel::agent
