#pragma once

#include <vector>

#include "launcher/agents/commands.h"

namespace roundel::launcher {

/// Starts an agent on each of the hosts, only to ask for its GPUs. Returns when all are gone again. Throws
/// Failure if a host does not answer. Call it with SIGPIPE ignored.
[[nodiscard]] std::vector<wire::Inventory> take_inventories(const std::vector<Host>& hosts,
                                                            const ConnectOptions& connect,
                                                            const ProgramOptions& program,
                                                            Commands::Purpose purpose);

}  // namespace roundel::launcher
