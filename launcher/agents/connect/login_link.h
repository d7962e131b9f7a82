#pragma once

#include <chrono>
#include <optional>

#include "launcher/agents/connect/agent_link.h"
#include "launcher/agents/connect/agent_process.h"
#include "launcher/agents/connect/host_key_query.h"
#include "launcher/agents/connect/login_queue.h"
#include "launcher/agents/connect/route.h"

namespace roundel::launcher {

/// The link to an agent that the launcher starts. It waits for its turn to log in, follows the route, and
/// tries again after a failure that may pass.
class LoginLink final : public AgentLink {
 public:
  /// `timeout` counts from its turn. With `awaits_host`, a login is tried for all of that time while the
  /// host's name or its sshd is missing. No callback comes from the constructor. Throws Failure if a local
  /// agent cannot be started.
  LoginLink(EventLoop& loop, RpcClient& client, LoginQueue& queue, Route route, std::chrono::seconds timeout,
            bool awaits_host, Callbacks callbacks);

  void close(Callback done) override;
  [[nodiscard]] std::string last_words() const override { return process_ ? process_->last_words() : ""; }
  [[nodiscard]] std::string hindrance() const override { return hindrance_; }

 private:
  void begin();
  void attempt();
  void attempt_failed(const Exit& exit);
  /// Or fails, if the cause will not pass.
  void retry(const Exit& exit);
  void attempt_after(Duration pause);
  void stop_trying();
  void fail(const std::string& reason);

  EventLoop& loop_;
  RpcClient& client_;
  Route route_;
  std::chrono::seconds timeout_;
  int attempts_ = 0;
  std::string hindrance_;  ///< Not empty for as long as the host is awaited.
  std::optional<LoginQueue::Ticket> ticket_;
  Timer deadline_;
  Timer next_attempt_;
  std::optional<HostKeyQuery> key_query_;
  std::optional<AgentProcess> process_;
};

}  // namespace roundel::launcher
