#pragma once

#include "control/protocol.h"
#include "launcher/agents/connect/agent_link.h"
#include "launcher/agents/connect/login.h"

namespace roundel::launcher {

/// The link to an agent that a Login starts.
class LoginLink final : public AgentLink {
 public:
  LoginLink(EventLoop& loop, RpcClient& client, LoginQueue& logins, const Route& route,
            std::chrono::seconds timeout, Callbacks callbacks)
      : AgentLink(route.host, std::move(callbacks)),
        login_(loop, logins, route, timeout,
               {.on_greeting =
                    [this, &client](Fd socket) {
                      take(client.call(std::move(socket), {kControlMethod, kOutputMethod}));
                      is_open_ = true;
                      callbacks_.on_connected();
                    },
                .on_failure = callbacks_.on_lost}) {}

  void close(Callback done) override {
    login_.hang_up(std::move(done));
    drop_streams();
  }

  [[nodiscard]] std::string last_words() const override { return login_.last_words(); }

 private:
  Login login_;
};

}  // namespace roundel::launcher
