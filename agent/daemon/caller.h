#pragma once

#include <functional>
#include <memory>
#include <string>

#include "control/rpc.h"
#include "proto/agent.pb.h"

namespace roundel::agent {

/// A standing agent's end of one launcher's connection: the gRPC calls Control and Output. It waits for the
/// Claim, and the daemon then calls listen() or reject(). Use it on the loop's thread.
class Caller {
 public:
  struct Listener {
    std::function<void(const wire::ToAgent&, const std::string& bytes)> on_command;
    std::function<void(uint32_t chunks)> on_acknowledged;
    Callback on_gone;
  };

  /// `on_claim` gets its first message. `on_over` comes last, and should destroy it.
  Caller(EventLoop& loop, std::function<void(const wire::Claim&)> on_claim, Callback on_over);

  void attach(std::string_view method, std::unique_ptr<Stream> stream);

  /// Accepts the launcher. The connection then lasts until the launcher goes, or until reject() or close().
  void listen(Listener listener);

  // Nothing but `on_over` follows these.
  void reject(const std::string& reason, wire::Rejection::Kind kind);
  void close() { close_after(Duration(0)); }

  void send(std::string message) { control_->send(std::move(message)); }
  void send_output(std::string chunk) { output_->send(std::move(chunk)); }

 private:
  void hear(const std::string& bytes);
  void lose();
  void close_after(Duration delay);

  std::function<void(const wire::Claim&)> on_claim_;
  Callback on_over_;
  Listener listener_;
  Timer deadline_;
  std::unique_ptr<Stream> control_;
  std::unique_ptr<Stream> output_;
};

}  // namespace roundel::agent
