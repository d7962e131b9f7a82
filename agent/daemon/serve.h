#pragma once

#include <functional>
#include <string>
#include <vector>

#include "control/event_loop.h"
#include "control/key.h"

// The commands that stand for a Daemon. Call them while the process has one thread, with SIGPIPE ignored.
// They return the exit status, and throw Failure.

namespace roundel::agent {

/// `roundel agent --listen`: serves jobs until a signal stops it and the last has gone.
[[nodiscard]] int serve_daemon(const std::string& address, const Key& key, uint32_t slots);

/// `roundel agent --check`: asks a standing agent for its health.
[[nodiscard]] int check_daemon(const std::string& address, const Key& key);

struct Pod {
  using Show = std::function<void(uint32_t rank, bool is_stderr, std::string bytes, Callback done)>;

  std::string name;
  std::string address;
  Key key;
  bool is_elastic = false;
  Duration patience{};  ///< For a launcher to come.
  /// If this pod runs the job's launcher too: its arguments, and the variable that it gets as "launcher".
  std::vector<std::string> launcher;
  std::string role_variable;
  /// Makes what shows the output of this pod's ranks.
  std::function<Show(EventLoop&)> open_log;
};

/// `roundel pod`, where workers run: serves one job, and ends with it.
[[nodiscard]] int serve_pod(const Pod& pod);

}  // namespace roundel::agent
