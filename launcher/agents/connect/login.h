#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>

#include "launcher/agents/connect/agent_process.h"
#include "launcher/agents/connect/host_key_query.h"
#include "launcher/agents/connect/login_queue.h"
#include "launcher/agents/connect/route.h"

namespace roundel::launcher {

/// Gets an agent running on one host: waits for its turn, follows the route, and tries again after a failure
/// that may pass. Use it on the loop's thread.
class Login {
 public:
  struct Callbacks {
    std::function<void(Fd socket)> on_greeting;          ///< The socket's next byte is gRPC's first.
    std::function<void(const std::string&)> on_failure;  ///< In place of a greeting.
  };

  /// `timeout` counts from its turn. No callback comes from the constructor. Throws Failure if a local agent
  /// cannot be started.
  Login(EventLoop& loop, LoginQueue& queue, Route route, std::chrono::seconds timeout, Callbacks callbacks);

  /// Ends the agent, or the effort to reach it. `done` is called later, when no process of ours is left. No
  /// other callback follows.
  void hang_up(Callback done);

  /// What the latest attempt printed.
  [[nodiscard]] std::string last_words() const { return process_ ? process_->last_words() : ""; }

 private:
  void begin();
  void attempt();
  void attempt_failed(const Exit& exit);
  void attempt_after(Duration pause);
  void stop_trying();
  void fail(const std::string& reason);

  EventLoop& loop_;
  Route route_;
  std::chrono::seconds timeout_;
  Callbacks callbacks_;
  int attempts_ = 0;
  std::optional<LoginQueue::Ticket> ticket_;
  Timer deadline_;
  Timer next_attempt_;
  std::optional<HostKeyQuery> key_query_;
  std::optional<AgentProcess> process_;
};

}  // namespace roundel::launcher
