#pragma once

#include <sys/socket.h>

#include <string>
#include <string_view>
#include <vector>

namespace roundel {

/// One address of one of this machine's network interfaces.
struct InterfaceAddress {
  std::string interface;
  std::string address;  ///< Numeric.
};

/// Those of the interfaces that are up, IPv4 first. Link-local IPv6 addresses are left out, since they mean
/// nothing without an interface of the dialler's. Throws Failure.
[[nodiscard]] std::vector<InterfaceAddress> interface_addresses();

/// The interface of the best default route for IPv4. Empty if there is none.
[[nodiscard]] std::string default_interface();

/// An IPv4 or IPv6 address as text, without its port. Empty for any other family.
[[nodiscard]] std::string numeric_address(const sockaddr& address);

[[nodiscard]] bool is_loopback(std::string_view numeric);

}  // namespace roundel
