#pragma once

#include <functional>
#include <optional>
#include <string>

#include "common/fd.h"
#include "control/child.h"
#include "control/event_loop.h"
#include "launcher/agents/connect/route.h"

namespace roundel::launcher {

/// Owns the process of a Route, and finds the agent's greeting in its output. Use it on the loop's thread.
class AgentProcess {
 public:
  struct Callbacks {
    std::function<void(Fd socket)> on_greeting;   ///< The socket's next byte is gRPC's first.
    std::function<void(const Exit&)> on_failure;  ///< The process has ended without a greeting.
  };

  /// Throws Failure if the process cannot be started.
  AgentProcess(EventLoop& loop, const Route& route, Callbacks callbacks);

  /// Closes the connection, which ends the agent. `done` is called later, when the process is gone; one that
  /// lingers is killed. No other callback follows.
  void hang_up(Callback done);

  /// The end of what the process has written to standard error, after any login noise that no greeting
  /// followed.
  [[nodiscard]] std::string last_words() const { return noise_.empty() ? errors_ : noise_ + '\n' + errors_; }

 private:
  /// Returns whether it read some noise.
  bool await_greeting();
  bool collect_errors();
  void ended(const Exit& exit);

  EventLoop& loop_;
  bool remote_;
  Callbacks callbacks_;
  Fd socket_;
  Fd error_pipe_;
  std::optional<Watch> socket_watch_;
  std::optional<Watch> error_watch_;
  Timer deadline_;
  std::string noise_;
  std::string errors_;
  bool greeted_ = false;
  Callback on_gone_;
  std::optional<Child> child_;
};

}  // namespace roundel::launcher
