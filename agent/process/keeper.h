#pragma once

#include "common/fd.h"

namespace roundel::agent {

/// Splits this process, which must have one thread, in two subreapers. Whichever outlives the other ends
/// every process of the job.
///
/// The parent becomes the keeper and never returns: it passes on signals, wakes a stopped agent once standard
/// input has hung up, and exits as the agent did. The child is the agent. It gets a descriptor that reaches
/// end of file when the keeper dies.
[[nodiscard]] Fd fork_under_keeper();

/// If this process is a container's first, which inherits every orphan, it splits likewise. The parent only
/// reaps, passes on signals, and exits as the child did.
void fork_under_init();

}  // namespace roundel::agent
