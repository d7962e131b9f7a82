#pragma once

#include <chrono>

#include "launcher/agents/connect/agent_link.h"
#include "launcher/agents/connect/route.h"

namespace roundel::launcher {

/// The link to a standing agent. It dials until it is welcomed, so hosts and their names may come up in any
/// order.
///
/// A Welcome with a SessionSnapshot, and a Rejection that concerns the whole job, go to `on_message`.
class DaemonLink final : public AgentLink {
 public:
  /// `route` is asked at each attempt, since a node may come back at another address. `claim` gives the
  /// serialised command to open with. No callback comes from the constructor.
  DaemonLink(EventLoop& loop, RpcClient& client, std::function<Route()> route, std::chrono::seconds timeout,
             std::function<std::string()> claim, Callbacks callbacks);

  void close(Callback done) override;

  /// Why it is still dialling. Empty if it is not.
  [[nodiscard]] std::string hindrance() const override { return is_open_ || is_closing_ ? "" : hindrance_; }

 private:
  void attempt();
  void try_again(std::string hindrance);
  void fail(const std::string& reason);
  void hear(const wire::FromAgent& message) override;
  void lose() override;

  RpcClient& client_;
  std::function<Route()> route_;
  std::string address_;
  const DaemonOptions& daemons_;
  std::function<std::string()> claim_;
  std::string hindrance_ = "it does not answer";
  Duration pause_;
  Timer deadline_;
  Timer next_attempt_;
  Callback on_gone_;
};

}  // namespace roundel::launcher
