#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "control/acceptor.h"
#include "control/pending_clients.h"

namespace roundel {

/// Reads one short query from each connection, writes the answer, and closes it. Use it on the loop's
/// thread.
class QueryServer {
 public:
  /// May be called at any time while the server lives.
  using Respond = std::function<void(std::string answer)>;

  struct Protocol {
    /// What ends a query. If empty, only the client's shutdown does.
    std::string_view terminator;
    /// Is asked before a byte is read.
    std::function<bool(int socket)> admits;
    std::function<void(const std::string& query, int socket, Respond)> on_query;
  };

  /// Throws Failure.
  QueryServer(EventLoop& loop, Fd bound, Protocol protocol);

 private:
  struct Client {
    Client(EventLoop& loop, Fd connection) : socket(std::move(connection)), watch(loop, socket.get()) {}
    [[nodiscard]] ClientState state() const { return has_asked ? ClientState::kHeard : ClientState::kSilent; }

    Fd socket;
    Watch watch;
    std::string bytes;  ///< The query, and then what is left of the answer.
    bool has_asked = false;
  };

  void admit(Fd connection);
  void read(uint64_t id);
  void write(uint64_t id);

  EventLoop& loop_;
  Protocol protocol_;
  PendingClients<Client> clients_;
  Acceptor acceptor_;
};

}  // namespace roundel
