#pragma once

#include <list>
#include <optional>
#include <string>

#include "agent/net/handshake.h"
#include "common/fd.h"
#include "control/event_loop.h"

namespace roundel::agent {

/// The name of a connection on which an agent fetches a Formation. No link has one rank at both ends.
[[nodiscard]] inline LinkName formation_link(Generation generation) {
  return {generation, 0, 0, "formation"};
}

/// Passes the latest Formation on to the agents that ask for it, each at its own pace. Use it on the loop's
/// thread.
class FormationServer {
 public:
  explicit FormationServer(EventLoop& loop) : loop_(loop) {}

  /// `command` is the serialised ToAgent. Those who still fetch an older one are disconnected.
  void publish(Generation generation, const std::string& command);

  /// Sends that generation's command, as soon as this host has it, and closes the socket.
  void serve(Generation generation, Fd socket);

 private:
  struct Client {
    Generation generation;
    Fd socket;
    std::optional<Watch> watch;
    size_t sent = 0;
  };

  void send_when_writable(std::list<Client>::iterator client);

  EventLoop& loop_;
  Generation generation_;
  std::string command_;
  std::list<Client> clients_;
};

}  // namespace roundel::agent
