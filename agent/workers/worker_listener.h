#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "agent/workers/connection.h"
#include "control/acceptor.h"
#include "control/pending_clients.h"
#include "proto/agent.pb.h"

namespace roundel::agent {

/// The socket at which workers call. It passes on connections of our own user that open with a valid
/// Rendezvous or Attach, and refuses the rest. Use it on the loop's thread.
class WorkerListener {
 public:
  struct Caller {
    [[nodiscard]] ClientState state() const {
      return connection->unread_bytes() != 0 ? ClientState::kHeard : ClientState::kSilent;
    }
    std::shared_ptr<Connection> connection;
  };

  using OnArrival = std::function<void(uint32_t slot, const wire::FromWorker& first,
                                       std::shared_ptr<Connection> connection)>;

  WorkerListener(EventLoop& loop, OnArrival on_arrival);

  /// Makes a new key for the slot. Returns the variables that give its worker this socket's name and that
  /// key.
  [[nodiscard]] std::vector<std::string> invite(uint32_t slot);

  /// Sends a Refusal and closes the connection.
  static void refuse(Connection& connection, const std::string& reason, wire::Refusal kind = {});

 private:
  void admit(Fd socket);
  void check(uint64_t id, const std::string& first_message);

  EventLoop& loop_;
  OnArrival on_arrival_;
  std::string name_;
  std::map<uint32_t, std::string> keys_;  ///< By slot.
  PendingClients<Caller> callers_;        ///< Yet to send Rendezvous.
  Acceptor acceptor_;
};

}  // namespace roundel::agent
