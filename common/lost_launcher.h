#pragma once

#include <string>

namespace roundel {

/// The nearest launcher among this process's ancestors, if it may have started several processes and a
/// wrapper has cleared its variables: "mpirun", "srun", "torchrun" or "roundel". Otherwise nothing, and also
/// for a helper of a worker that has joined its job.
[[nodiscard]] std::string find_lost_launcher();

}  // namespace roundel
