#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "common/fd.h"
#include "control/event_loop.h"
#include "control/key.h"

// Only rpc.cc includes gRPC, whose headers are slow to compile. Messages pass serialised.
// Use everything here on the loop's thread, where the callbacks run too. A client or server has one thread of
// its own, which only carries gRPC's completions over to the loop. Streams must not outlive their maker.

namespace roundel {

/// One call that streams in both directions. Destroying it cancels the call and its callbacks.
class Stream {
 public:
  virtual ~Stream() = default;

  /// Starts reading. `on_closed` comes once, after the last message.
  virtual void receive(std::function<void(const std::string&)> on_message, Callback on_closed) = 0;

  /// Queues a message. It is dropped if the call has ended.
  virtual void send(std::shared_ptr<const std::string> message) = 0;
  void send(std::string message) { send(std::make_shared<const std::string>(std::move(message))); }

  /// Once a call that was dialled has closed: gRPC's words for why.
  [[nodiscard]] virtual std::string ending() const = 0;

  /// Of a call to a listening server: equal for the calls of one dial, and for no others.
  [[nodiscard]] virtual std::string caller() const = 0;

  /// Of the same: the numeric address that it has come from, with no port.
  [[nodiscard]] virtual std::string peer() const = 0;
};

struct DialTrouble {
  std::string text;
  bool may_pass = true;
  bool has_other_key = false;
};

/// The ending() of a call that never got an answer, in plain words.
[[nodiscard]] DialTrouble explain_dial(const std::string& ending);

class RpcClient {
 public:
  explicit RpcClient(EventLoop& loop);
  ~RpcClient();

  /// Makes a channel of a connected socket, and starts one call on it for each method.
  [[nodiscard]] std::vector<std::unique_ptr<Stream>> call(Fd socket, const std::vector<std::string>& methods);

  /// The same on a new connection to "HOST:PORT", with mutual TLS. If that cannot be made, the calls close.
  [[nodiscard]] std::vector<std::unique_ptr<Stream>> dial(const std::string& address, const Key& key,
                                                          const std::vector<std::string>& methods);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

class RpcServer {
 public:
  using OnCall = std::function<void(std::string_view method, std::unique_ptr<Stream> stream)>;

  /// Serves the one client at the other end of a connected socket.
  RpcServer(EventLoop& loop, Fd socket, OnCall on_call);

  /// Serves all who prove the key at "HOST:PORT", and answers their health checks. Throws Failure.
  RpcServer(EventLoop& loop, const std::string& address, const Key& key, OnCall on_call);
  ~RpcServer();

  [[nodiscard]] uint16_t port() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace roundel
