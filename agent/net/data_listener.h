#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "agent/net/addresses.h"
#include "agent/net/handshake.h"
#include "control/acceptor.h"
#include "control/pending_clients.h"

namespace roundel::agent {

/// The agent's one TCP port. It answers probes, and passes on connections whose dialler has proved the token.
/// Anything else is closed, and can hold neither much memory nor many descriptors. Use it on the loop's
/// thread.
class DataListener {
 public:
  using OnLink = std::function<void(const LinkName& link, Fd socket)>;
  using HasRoom = std::function<bool(const LinkName& link)>;

  /// If `has_room` says no, the dialler is told to try again later.
  DataListener(EventLoop& loop, Fd bound, std::string job_token, uint32_t own_host, OnLink on_link,
               HasRoom has_room = nullptr);

  [[nodiscard]] uint16_t port() const { return port_of(acceptor_.socket()); }

 private:
  struct Caller {
    Caller(EventLoop& loop, Fd connection)
        : socket(std::move(connection)), watch(loop, socket.get()), deadline(loop) {}
    [[nodiscard]] ClientState state() const { return handshake ? ClientState::kHeard : ClientState::kSilent; }

    Fd socket;
    Watch watch;
    Timer deadline;
    std::string received;
    std::optional<AcceptorHandshake> handshake;  ///< Set once the challenge is sent.
  };

  void admit(Fd connection);
  void hear(uint64_t id);

  EventLoop& loop_;
  std::string job_token_;
  uint32_t own_host_;
  OnLink on_link_;
  HasRoom has_room_;
  PendingClients<Caller> callers_;
  Acceptor acceptor_;
};

}  // namespace roundel::agent
