#pragma once

#include <span>
#include <string>

#include "launcher/cli/request.h"
#include "launcher/text/refusal.h"

// For workers that mpirun, srun or torchrun has started. Nobody types these: libroundel runs the first, and
// that runs the second. Their flags are in the variable ROUNDEL_OPTIONS. Both throw Failure.

namespace roundel::launcher {

/// `roundel agent --adopt SOCKET`.
[[nodiscard]] Request parse_adopt(const std::string& socket_name);

/// The words after `roundel agent --launch-adopted`: LAUNCHER PROGRAM SIZE RANK,... [PORT ADDRESS...], with
/// this host's ranks by slot, and the master's port and addresses if the launcher has passed them round.
[[nodiscard]] Request parse_adopted_job(std::span<const std::string> words, Notes& notes);

}  // namespace roundel::launcher
