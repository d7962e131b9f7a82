#pragma once

#include <netinet/in.h>

#include <cstdint>
#include <string>
#include <vector>

#include "common/fd.h"

// TCP sockets, all non-blocking and closed on exec. A function that gives none has set errno.

namespace roundel {

union SocketAddress {
  sockaddr_in6 v6;
  sockaddr_in v4;
  sockaddr any;

  [[nodiscard]] bool is_v6() const { return any.sa_family == AF_INET6; }
  [[nodiscard]] socklen_t size() const { return is_v6() ? sizeof v6 : sizeof v4; }
};

[[nodiscard]] Fd tcp_socket(const SocketAddress& address);

/// With port 0 the kernel picks one. With any other the socket also listens, which makes the port ours alone.
[[nodiscard]] Fd bind_tcp(SocketAddress address, uint16_t port);

/// The same on every address of both families, or of IPv4 where the host has no IPv6.
[[nodiscard]] Fd bind_everywhere(uint16_t port);

/// For "HOST:PORT" or "[IPV6]:PORT": a socket for each of the name's addresses that this host has, all on one
/// port. Both 0.0.0.0 and [::] mean everywhere. Throws Failure with the bare cause.
[[nodiscard]] std::vector<Fd> bind_named(const std::string& host_and_port);

[[nodiscard]] uint16_t port_of(int socket);

}  // namespace roundel
