#pragma once

#include <functional>
#include <memory>
#include <string>

#include "control/rpc.h"
#include "launcher/connect/login.h"

namespace roundel::wire {
class FromAgent;
class OutputChunk;
}  // namespace roundel::wire

namespace roundel::launcher {

/// The two gRPC calls to one host's agent. Use it on the loop's thread.
class AgentLink {
 public:
  struct Callbacks {
    Callback on_connected;
    std::function<void(const wire::FromAgent&)> on_message;
    std::function<void(wire::OutputChunk&)> on_output;
    std::function<void(const std::string& reason)> on_lost;  ///< Should lead to close().
  };

  /// Starts a Login.
  AgentLink(EventLoop& loop, RpcClient& client, LoginQueue& logins, Route route, std::chrono::seconds timeout,
            Callbacks callbacks);

  /// Sends a serialised ToAgent, which many links may share. Does nothing unless the link is connected.
  void send(std::shared_ptr<const std::string> order);

  /// One more chunk of output has been written.
  void acknowledge_output();

  /// Ends the agent, and calls `done` when its process is gone. No other callback follows. Call it once.
  void close(Callback done);

  [[nodiscard]] std::string last_words() const { return login_.last_words(); }

 private:
  void connect(Fd socket);

  template <class Message, class Receiver>
  void receive(Stream& stream, const Receiver& on_message);

  RpcClient& client_;
  std::string host_;
  Callbacks callbacks_;
  Login login_;
  std::unique_ptr<Stream> control_;
  std::unique_ptr<Stream> output_;
};

}  // namespace roundel::launcher
