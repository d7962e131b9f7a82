#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>

#include "control/pending_clients.h"

namespace roundel {

/// The TCP connections that a TLS library has been given, and whose clients have yet to prove the key. The
/// library owns them, and may close them on any thread. Use this on the loop's.
class TlsHandshakes {
 public:
  /// Before the library gets the socket.
  void begin(int socket);
  /// A call has come from that port of some host. A stranger with the same is left to the library's timeout.
  void note_proof(uint16_t peer_port);

  [[nodiscard]] bool make_room() { return pending_.make_room(); }

 private:
  using Ports = std::multimap<uint16_t, uint64_t>;

  struct Handshake {
    Handshake(int socket, Ports& all_ports);
    Handshake(const Handshake&) = delete;
    Handshake& operator=(const Handshake&) = delete;
    ~Handshake();

    [[nodiscard]] ClientState state() const;

    int number;  ///< Of the descriptor, which may be another file's by now.
    ino_t inode;
    Ports& ports;
    Ports::iterator port;
    bool is_proved = false;
  };

  static constexpr size_t kMost = 2048;

  Ports ports_;                                  ///< The ids in `pending_`.
  PendingClients<Handshake> pending_{kMost, 2};  ///< Its process has no other listener.
};

}  // namespace roundel
