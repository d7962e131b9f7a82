#include "agent/net/addresses.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <memory>

#include "common/failure.h"

namespace roundel::agent {
namespace {

constexpr const char* kLoopback = "127.0.0.1";

union SocketAddress {
  sockaddr_in6 v6;
  sockaddr_in v4;
  sockaddr any;
};

Fd tcp_socket(int family) { return Fd(::socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)); }

/// Empty for an address that means nothing on another host.
std::string numeric(const ifaddrs& entry, int family) {
  if (entry.ifa_addr == nullptr || entry.ifa_addr->sa_family != family || (entry.ifa_flags & IFF_UP) == 0)
    return {};
  std::array<char, INET6_ADDRSTRLEN> text{};
  if (family == AF_INET) {
    const in_addr& address = reinterpret_cast<const sockaddr_in*>(entry.ifa_addr)->sin_addr;
    if (ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET) return {};
    return ::inet_ntop(family, &address, text.data(), text.size());
  }
  const in6_addr& address = reinterpret_cast<const sockaddr_in6*>(entry.ifa_addr)->sin6_addr;
  if (IN6_IS_ADDR_LOOPBACK(&address) || IN6_IS_ADDR_LINKLOCAL(&address)) return {};
  return ::inet_ntop(family, &address, text.data(), text.size());
}

Fd bind_both_families() {
  Fd socket = tcp_socket(AF_INET6);
  const int off = 0;
  const SocketAddress address{.v6 = {.sin6_family = AF_INET6}};
  if (socket && ::setsockopt(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off) == 0 &&
      ::bind(socket.get(), &address.any, sizeof address.v6) == 0) {
    return socket;
  }
  return {};
}

}  // namespace

std::vector<std::string> candidate_addresses(Network network) {
  if (network == Network::kLoopback) return {kLoopback};
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) throw_errno("list the network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> interfaces(first, ::freeifaddrs);
  std::vector<std::string> addresses;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
      std::string address = numeric(*entry, family);
      if (!address.empty() && std::count(addresses.begin(), addresses.end(), address) == 0) {
        addresses.push_back(std::move(address));
      }
    }
  }
  // With no network at all, the peers can only be on this machine.
  if (addresses.empty()) addresses.emplace_back(kLoopback);
  return addresses;
}

Fd bind_free_port(Network network) {
  if (network == Network::kAny) {
    if (Fd socket = bind_both_families()) return socket;
  }
  Fd socket = tcp_socket(AF_INET);
  const in_addr_t host = network == Network::kAny ? INADDR_ANY : INADDR_LOOPBACK;
  const SocketAddress address{.v4 = {.sin_family = AF_INET, .sin_addr = {htonl(host)}}};
  if (!socket || ::bind(socket.get(), &address.any, sizeof address.v4) != 0) throw_errno("bind a TCP port");
  return socket;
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
