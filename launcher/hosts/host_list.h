#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/text/refusal.h"

namespace roundel::launcher {

inline constexpr uint32_t kMaxHosts = 1 << 16;
inline constexpr uint32_t kMaxSlots = 4096;  ///< On one host.
inline constexpr uint32_t kMaxWorkers = 1 << 20;
inline constexpr size_t kMaxNameBytes = 255;  ///< Of a host, a user or a rack.

/// A host's identity is its name as listed: two names for one machine are two hosts, and SharedMachines finds
/// them.
struct Host {
  std::string name;  ///< Without the user, and an IPv6 address without brackets.
  uint32_t slots = 0;
  std::string user = {};  ///< For SSH. Empty leaves it to the user's SSH configuration.
  int port = 0;           ///< Of SSH or the standing agent. 0 leaves it to the flags.
  std::string rack = {};  ///< Hosts with one label are neighbours in the ring. May be empty.
  /// If not 0, the host gets a slot for each of its GPUs, up to this many, and `slots` only if it has none.
  uint32_t gpu_slots = 0;
  std::string incarnation = {};      ///< From discovery: it changes when a new machine takes over the name.
  bool needs_gpu = false;            ///< With `gpu_slots`: the job fails if it has none.
  std::vector<uint32_t> ranks = {};  ///< By slot, if another launcher has given them.
  std::string address =
      {};  ///< Of a node that has registered, or a listed pod. Its name is then only a name.

  bool operator==(const Host&) const = default;
};

/// Reads the value of -H: [user@]name[:slots] items, with commas or spaces between them. Throws Failure.
[[nodiscard]] std::vector<Host> parse_host_list(std::string_view list, Notes& notes);

[[nodiscard]] std::string own_host_name();

/// Whether the name means this machine: localhost, a loopback address, or our own host name. Asks no
/// resolver.
[[nodiscard]] bool is_local(const std::string& name);

}  // namespace roundel::launcher
