#pragma once

#include <cstdint>
#include <optional>

#include "launcher/cli/arguments.h"
#include "launcher/options.h"

// The options of every subcommand that reaches hosts.

namespace roundel::launcher {

/// -np, -H and --hostfile.
[[nodiscard]] FlagGroup host_flags();

/// How to log in to the hosts, and how they reach each other.
[[nodiscard]] FlagGroup connection_flags();

/// Options with the hosts in ring order, `ssh`, `network` and `start_timeout`, from the flags above.
/// `local_workers` serves when there is neither -np nor a list of hosts. Contacts nothing. Throws Failure.
[[nodiscard]] Options read_cluster(const Arguments& arguments, Notes& notes,
                                   std::optional<uint32_t> local_workers = std::nullopt);

}  // namespace roundel::launcher
