#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/fd.h"

namespace roundel::agent {

/// Where another host's agent accepts links.
struct Contact {
  uint32_t host = 0;
  std::string name;
  std::vector<std::string> addresses;  ///< Numeric, in the order in which to try them.
  uint16_t port = 0;
};

enum class Network { kLoopback, kAny };

/// The addresses at which peers might reach this host, IPv4 first. Only a probe shows which do.
[[nodiscard]] std::vector<std::string> candidate_addresses(Network network);

/// A TCP socket bound to a free port: on 127.0.0.1, or on every address of both families.
[[nodiscard]] Fd bind_free_port(Network network);

[[nodiscard]] uint16_t port_of(int socket);

/// A non-blocking socket that becomes writable when its connection is made or has failed.
/// Returns none, with errno set, if it failed at once.
[[nodiscard]] Fd begin_connect(const std::string& address, uint16_t port);

}  // namespace roundel::agent
