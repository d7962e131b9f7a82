#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "control/child.h"
#include "control/query_server.h"

namespace roundel::agent {

/// Gives the job's variables back to a worker's program, if a wrapper such as `env -i` has cleared them. The
/// kernel names the caller, and its ancestors tell whose it is. Use it on the loop's thread.
class VariableServer {
 public:
  /// Throws Failure.
  VariableServer(EventLoop& loop, std::function<bool(uint32_t slot)> has_joined);

  /// Replaces the slot's last worker.
  void enter(uint32_t slot, pid_t process, const Spawn& spawn);

 private:
  struct Worker {
    pid_t process = 0;
    std::vector<std::string> variables;
  };

  [[nodiscard]] const Worker* worker_of(pid_t caller) const;
  [[nodiscard]] std::string answer(int socket) const;

  std::function<bool(uint32_t)> has_joined_;
  std::map<uint32_t, Worker> workers_;  ///< By slot.
  QueryServer server_;
};

/// A container's processes are not the agent's descendants, and may share nothing with it. Returns a warning
/// if the command starts one and passes it none of a worker's variables, and otherwise nothing.
[[nodiscard]] std::string check_container_command(const std::vector<std::string>& arguments);

}  // namespace roundel::agent
