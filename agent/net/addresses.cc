#include "agent/net/addresses.h"

#include <arpa/inet.h>

#include "common/failure.h"

namespace roundel::agent {

Fd bind_port(Network network, uint16_t port) {
  if (network == Network::kAny) return bind_everywhere(port);
  return bind_tcp({.v4 = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}}}, port);
}

Fd bind_free_port(Network network, PortRange ports) {
  const uint32_t count = ports.last - ports.first + 1;
  // Jobs that start together should not all pick the port that one of them has just freed for its rank 0.
  const auto offset = static_cast<uint32_t>(::getpid());
  for (uint32_t step = 0; step < count; ++step) {
    if (Fd socket = bind_port(network, ports.first + (offset + step) % count)) return socket;
  }
  if (ports.first == 0) throw_errno("bind a TCP port");
  const std::string why = errno_text(errno);
  throw Failure(Failure::Kind::kSystem, "no TCP port from ", ports.first, " to ", ports.last,
                " can be used: ", why, "; widen or move --port-range");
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
  Fd socket = tcp_socket(target);
  if (socket && ::connect(socket.get(), &target.any, target.size()) != 0 && errno != EINPROGRESS) return {};
  return socket;
}

}  // namespace roundel::agent
