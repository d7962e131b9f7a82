#pragma once

#include <functional>
#include <memory>
#include <string>

#include "control/rpc.h"
#include "proto/agent.pb.h"

namespace roundel::launcher {

/// The two gRPC calls to one host's agent. A subclass gets them made. Use it on the loop's thread.
class AgentLink {
 public:
  struct Callbacks {
    Callback on_connected;
    std::function<void(const wire::FromAgent&)> on_message;
    std::function<void(wire::OutputChunk&)> on_output;
    std::function<void(const std::string& reason)> on_lost;  ///< Should lead to close().
  };

  AgentLink(const AgentLink&) = delete;
  AgentLink& operator=(const AgentLink&) = delete;
  virtual ~AgentLink() = default;

  /// Sends a serialised ToAgent, which many links may share. Does nothing unless the link is open.
  void send(std::shared_ptr<const std::string> command);

  [[nodiscard]] const std::string& host() const { return host_; }
  [[nodiscard]] bool is_open() const { return is_open_; }

  /// One more chunk of output has been written.
  void acknowledge_output();

  /// Ends the agent, and calls `done` when it is gone. No other callback follows. Call it once.
  virtual void close(Callback done) = 0;

  /// What the login, such as ssh, has printed: evidence for a lost host.
  [[nodiscard]] virtual std::string last_words() const { return {}; }

  /// Why it is not connected yet, for the user. Empty if there is nothing to say.
  [[nodiscard]] virtual std::string hindrance() const { return {}; }

 protected:
  AgentLink(std::string host, Callbacks callbacks)
      : host_(std::move(host)), callbacks_(std::move(callbacks)) {}

  /// Takes the calls of kControlMethod and kOutputMethod, and starts reading.
  void take(std::vector<std::unique_ptr<Stream>> streams);
  void drop_streams();

  virtual void hear(const wire::FromAgent& message) { callbacks_.on_message(message); }
  virtual void lose();

  std::string host_;
  Callbacks callbacks_;
  bool is_open_ = false;
  bool is_closing_ = false;
  std::unique_ptr<Stream> control_;

 private:
  template <class Message>
  [[nodiscard]] bool decode(const std::string& bytes, Message& message);

  std::unique_ptr<Stream> output_;
};

}  // namespace roundel::launcher
