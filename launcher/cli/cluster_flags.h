#pragma once

#include <cstdint>
#include <optional>

#include "launcher/cli/arguments.h"
#include "launcher/job/options.h"

// The options of every subcommand that reaches hosts.

namespace roundel::launcher {

/// -np, -H, --hostfile and --bind-to.
[[nodiscard]] FlagGroup host_flags();

/// How to log in to the hosts, and how they reach each other.
[[nodiscard]] FlagGroup connection_flags();

/// All that the flags above set, except for the hosts and standing agents. Throws Failure.
[[nodiscard]] Options read_connection(const Arguments& arguments, bool is_for_nodes = false);

/// Options with the hosts in ring order, and all else that the flags above set.
/// `local_workers` serves when there is neither -np, a list of hosts nor a Slurm job. Contacts only Slurm.
/// Throws Failure.
[[nodiscard]] Options read_cluster(const Arguments& arguments, Notes& notes,
                                   std::optional<uint32_t> local_workers = std::nullopt);

/// The size of that job, or a bound on it while GPUs are still to be counted.
[[nodiscard]] uint32_t most_workers(const Options& options);

}  // namespace roundel::launcher
