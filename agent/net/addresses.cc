#include "agent/net/addresses.h"

#include <arpa/inet.h>
#include <netinet/in.h>

#include "common/concat.h"
#include "common/failure.h"

namespace roundel::agent {
namespace {

union SocketAddress {
  sockaddr_in6 v6;
  sockaddr_in v4;
  sockaddr any;
};

Fd tcp_socket(int family) { return Fd(::socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)); }

/// Returns none, with errno set, if it fails.
Fd bind_port(const SocketAddress& address, bool fixed) {
  const bool v6 = address.any.sa_family == AF_INET6;
  Fd socket = tcp_socket(address.any.sa_family);
  if (!socket) return {};
  const int off = 0;
  const int on = 1;
  if (v6) ::setsockopt(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
  // Without this, the closed connections of a few jobs would use up a small range for a minute. With it, only
  // listening makes the port ours alone.
  if (fixed) ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (::bind(socket.get(), &address.any, v6 ? sizeof address.v6 : sizeof address.v4) == 0 &&
      (!fixed || ::listen(socket.get(), SOMAXCONN) == 0)) {
    return socket;
  }
  const int error = errno;
  socket.reset();
  errno = error;
  return {};
}

Fd bind_port(Network network, uint16_t port) {
  if (network == Network::kAny) {
    Fd socket = bind_port({.v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)}}, port != 0);
    if (socket || errno == EADDRINUSE) return socket;
  }
  const in_addr_t host = network == Network::kAny ? INADDR_ANY : INADDR_LOOPBACK;
  return bind_port({.v4 = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(host)}}},
                   port != 0);
}

}  // namespace

Fd bind_free_port(Network network, PortRange ports) {
  const uint32_t count = ports.last - ports.first + 1;
  // Jobs that start together should not all pick the port that one of them has just freed for its rank 0.
  const auto offset = static_cast<uint32_t>(::getpid());
  for (uint32_t step = 0; step < count; ++step) {
    if (Fd socket = bind_port(network, ports.first + (offset + step) % count)) return socket;
  }
  if (ports.first == 0) throw_errno("bind a TCP port");
  const std::string why = errno_text(errno);
  throw Failure(Failure::Kind::kSystem, concat("no TCP port from ", ports.first, " to ", ports.last,
                                               " can be used: ", why, "; widen or move --port-range"));
}

uint16_t port_of(int socket) {
  SocketAddress address{};
  socklen_t size = sizeof address;
  if (::getsockname(socket, &address.any, &size) != 0) throw_errno("read a socket's port");
  return ntohs(address.any.sa_family == AF_INET ? address.v4.sin_port : address.v6.sin6_port);
}

Fd begin_connect(const std::string& address, uint16_t port) {
  const bool v6 = address.find(':') != std::string::npos;
  SocketAddress target = v6 ? SocketAddress{.v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)}}
                            : SocketAddress{.v4 = {.sin_family = AF_INET, .sin_port = htons(port)}};
  void* host = v6 ? static_cast<void*>(&target.v6.sin6_addr) : &target.v4.sin_addr;
  if (::inet_pton(target.any.sa_family, address.c_str(), host) != 1) {
    errno = EINVAL;
    return {};
  }
  Fd socket = tcp_socket(target.any.sa_family);
  if (socket && ::connect(socket.get(), &target.any, v6 ? sizeof target.v6 : sizeof target.v4) != 0 &&
      errno != EINPROGRESS) {
    const int error = errno;
    socket.reset();
    errno = error;
  }
  return socket;
}

}  // namespace roundel::agent
