#include "control/tcp.h"

#include <netdb.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "common/failure.h"

namespace roundel {
namespace {

/// Unless both the old listener and the new one have this, closed connections hold the port for a minute.
void reuse_address(int socket) {
  const int on = 1;
  ::setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
}

}  // namespace

Fd tcp_socket(const SocketAddress& address) {
  return Fd(::socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

Fd bind_tcp(SocketAddress address, uint16_t port) {
  (address.is_v6() ? address.v6.sin6_port : address.v4.sin_port) = htons(port);
  Fd socket = tcp_socket(address);
  if (!socket) return {};
  const int off = 0;
  if (address.is_v6()) ::setsockopt(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
  if (port != 0) reuse_address(socket.get());
  if (::bind(socket.get(), &address.any, address.size()) == 0 &&
      (port == 0 || ::listen(socket.get(), SOMAXCONN) == 0)) {
    return socket;
  }
  return {};
}

Fd bind_everywhere(uint16_t port) {
  Fd socket = bind_tcp({.v6 = {.sin6_family = AF_INET6}}, port);
  if (socket || errno == EADDRINUSE) return socket;
  return bind_tcp({.v4 = {.sin_family = AF_INET}}, port);
}

std::vector<Fd> bind_named(const std::string& host_and_port) {
  const size_t colon = host_and_port.rfind(':');
  const size_t bracket = host_and_port.starts_with('[') ? 1 : 0;
  const std::string host = host_and_port.substr(bracket, colon - 2 * bracket);
  auto port = static_cast<uint16_t>(std::stoul(host_and_port.substr(colon + 1)));

  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = ::getaddrinfo(host.c_str(), nullptr, &hints, &first))
    throw Failure(Failure::Kind::kSystem, ::gai_strerror(error));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, ::freeaddrinfo);

  std::vector<Fd> sockets;
  std::vector<std::string_view> tried;  // /etc/hosts may list an address twice.
  int error = 0;
  for (const addrinfo* each = first; each != nullptr; each = each->ai_next) {
    const std::string_view bytes(reinterpret_cast<const char*>(each->ai_addr), each->ai_addrlen);
    if (std::ranges::count(tried, bytes) != 0) continue;
    tried.push_back(bytes);
    SocketAddress address{};
    std::memcpy(&address, bytes.data(), bytes.size());
    const bool is_wildcard =
        address.is_v6() ? IN6_IS_ADDR_UNSPECIFIED(&address.v6.sin6_addr) : address.v4.sin_addr.s_addr == 0;
    Fd socket = is_wildcard ? bind_everywhere(port) : bind_tcp(address, port);
    if (socket) {
      port = port_of(socket.get());
      reuse_address(socket.get());  // Also if the kernel chose the port, which a successor may be given.
      sockets.push_back(std::move(socket));
      continue;
    }
    error = errno;  // NOLINT(clang-analyzer-unix.Errno): Fd's test hides that the call has failed.
    if (error == EADDRINUSE) break;
  }
  // With the port taken on one address, some callers would reach another program.
  if (sockets.empty() || error == EADDRINUSE) throw Failure(Failure::Kind::kSystem, errno_text(error));
  return sockets;
}

uint16_t port_of(int socket) {
  SocketAddress address{};
  socklen_t size = sizeof address;
  if (::getsockname(socket, &address.any, &size) != 0) throw_errno("read a socket's port");
  return ntohs(address.is_v6() ? address.v6.sin6_port : address.v4.sin_port);
}

}  // namespace roundel
