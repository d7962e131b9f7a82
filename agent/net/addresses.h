#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "control/tcp.h"

namespace roundel::agent {

/// Where another host's agent accepts links.
struct Contact {
  uint32_t host = 0;  ///< The launcher's number for it.
  std::string name;
  std::vector<std::string> addresses;  ///< Numeric, in the order in which to try them.
  uint16_t port = 0;
};

enum class Network { kLoopback, kAny };

/// From `first` to `last`, both included. The default means any port.
struct PortRange {
  uint16_t first = 0;
  uint16_t last = 0;
};

/// Null, with errno set, if that port cannot be had.
[[nodiscard]] Fd bind_port(Network network, uint16_t port);

/// A TCP socket bound to a free port: on 127.0.0.1, or on every address of both families. Throws Failure.
[[nodiscard]] Fd bind_free_port(Network network, PortRange ports = {});

/// A non-blocking socket that becomes writable when its connection is made or has failed.
/// Returns none, with errno set, if it failed at once.
[[nodiscard]] Fd begin_connect(const std::string& address, uint16_t port);

}  // namespace roundel::agent
