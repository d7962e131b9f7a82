#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace roundel::launcher {

inline constexpr uint32_t kMaxSlots = 4096;  ///< On one host.
inline constexpr uint32_t kMaxWorkers = 1 << 20;

/// A host's identity is its name as listed: two names for one machine are two hosts.
struct Host {
  std::string name;  ///< Without the user, and an IPv6 address without brackets.
  uint32_t slots = 0;
  std::string user = {};  ///< For SSH. Empty leaves it to the user's SSH configuration.
  int port = 0;           ///< For SSH. Beats --ssh-port; 0 leaves it to that.
  std::string rack = {};  ///< Hosts with one label are neighbours in the ring. May be empty.

  bool operator==(const Host&) const = default;
};

/// Reads "name:slots,name:slots". A bare name has one slot. Throws Failure.
[[nodiscard]] std::vector<Host> parse_host_list(std::string_view list);

/// Reads a number from 1 to `most`. Throws a Failure that begins with `what`.
[[nodiscard]] uint32_t parse_count(std::string_view what, std::string_view text, uint32_t most);

/// Whether the name means this machine: localhost, a 127.x.x.x address, or our own host name. Asks no
/// resolver.
[[nodiscard]] bool is_local(const std::string& name);

}  // namespace roundel::launcher
