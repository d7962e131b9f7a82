#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "agent/gpus/bindings.h"
#include "agent/workers/connection.h"
#include "control/child.h"
#include "proto/worker.pb.h"

namespace roundel::agent {

/// The variable in which an adopter gives its agent the name of its socket.
inline constexpr const char* kAdopterSocketVariable = "ROUNDEL_ADOPTER";

/// What an agent has in place of its supervisor when another launcher has started the workers: its connection
/// to the adopter that has gathered them. Stopping them is left to that launcher. Use it on the loop's
/// thread.
class AdoptedWorkers {
 public:
  /// `exit` is empty if only the worker's parent can know it.
  using OnExit = std::function<void(uint32_t slot, std::optional<Exit> exit)>;

  /// Throws Failure.
  AdoptedWorkers(EventLoop& loop, OnExit on_exit, Callback on_adopter_gone);

  /// Gives the worker those of the variables that it still has a use for.
  void adopt(uint32_t slot, const std::vector<std::string>& environment);
  void kill(uint32_t slot);

 private:
  void send(uint32_t slot, wire::Adoption body);

  std::shared_ptr<Connection> adopter_;
};

/// The cores to which their launcher has bound these workers, by slot.
[[nodiscard]] Bindings find_bindings(const std::map<uint32_t, pid_t>& processes);

}  // namespace roundel::agent
