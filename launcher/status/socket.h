#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "control/query_server.h"

// The socket on which a launcher answers `roundel status` and `roundel drain`. It is abstract, so it needs no
// writable folder and is gone with its process. Each end asks the kernel who the other is before it reads or
// writes a byte, and talks only to its own user, or to root.

namespace roundel::launcher {

/// The launcher's end. Use it on the loop's thread.
class StatusServer {
 public:
  using Respond = QueryServer::Respond;

  /// Throws Failure.
  StatusServer(EventLoop& loop, std::function<void(const std::string& query, Respond)> on_query);

 private:
  QueryServer server_;
};

/// A launcher's socket in this network namespace. User and pid are what its name claims.
struct JobSocket {
  std::string name;
  uint32_t user = 0;
  uint32_t pid = 0;
};

[[nodiscard]] std::vector<JobSocket> find_jobs();

/// Waits for the answer, for at most `patience` if there is one. Gives nothing if the launcher has gone.
/// Throws Failure.
[[nodiscard]] std::optional<std::string> ask_job(const JobSocket& job, const std::string& query,
                                                 std::optional<Duration> patience);

}  // namespace roundel::launcher
