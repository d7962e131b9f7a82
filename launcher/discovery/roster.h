#pragma once

#include <functional>
#include <map>

#include "common/frames.h"
#include "control/event_loop.h"
#include "launcher/hosts/host_list.h"
#include "proto/agent.pb.h"

namespace roundel::launcher {

/// The nodes that have registered with the master, which sends them to its launcher's standard input.
class Roster {
 public:
  /// Waits for the first. Throws Failure.
  Roster();

  [[nodiscard]] const wire::Roster& latest() const { return latest_; }
  [[nodiscard]] std::vector<Host> hosts() const;

  /// The least workers that any `count` of the nodes have together.
  [[nodiscard]] uint32_t least_workers(uint32_t count) const;

  /// Takes what has arrived. Returns false if the master has gone.
  [[nodiscard]] bool read();

  /// Call it before any node is given the verdict: one that then comes back is there for the next job.
  static void tell_master_of_end();

 private:
  FrameReader reader_;
  wire::Roster latest_;
};

/// Follows the roster of a job that is not static. Use it on the loop's thread.
class RosterWatch {
 public:
  struct Callbacks {
    std::function<void(const std::vector<Host>&)> on_hosts;
    /// The nodes that the launcher is connected to. They stay listed, since they may be registering again.
    std::function<std::vector<std::string>()> connected;
  };

  RosterWatch(EventLoop& loop, Roster& roster, Callbacks callbacks);

 private:
  void list();

  Roster& roster_;
  Callbacks callbacks_;
  std::map<std::string, Host> known_;
  Watch watch_;
  Timer next_listing_;
};

}  // namespace roundel::launcher
