#pragma once

#include <cstdint>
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
  /// Keeps the reference. Kills from before this moment do not count.
  MemoryKills(EventLoop& loop, const Cgroups& cgroups);

  /// For a worker that has just ended: what to add to Exit::describe(), if there is evidence.
  [[nodiscard]] std::optional<std::string> explain(const Exit& exit);

 private:
  void sample();

  const Cgroups& cgroups_;
  uint64_t count_;
  std::optional<Time> last_kill_;
  Timer next_sample_;
};

}  // namespace roundel::agent
