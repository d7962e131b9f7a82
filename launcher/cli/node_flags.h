#pragma once

#include <optional>

#include "launcher/cli/node_job.h"

// `roundel run` on every node of a job: by torchrun's flags, or as srun's one task on each.

namespace roundel::launcher {

/// This node's place, if that is how it was started. `words` are those that would start it again, from the
/// program's name on. Throws Failure.
[[nodiscard]] std::optional<NodePlace> read_node_place(Arguments& arguments, std::vector<std::string> words,
                                                       Notes& notes);

/// For a launcher that starts a whole job. Throws Failure if srun, mpirun or torchrun has started it as one
/// of several.
void check_is_only_launcher(const Arguments& arguments, Notes& notes);

}  // namespace roundel::launcher
