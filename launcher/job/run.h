#pragma once

#include "launcher/job/options.h"

namespace roundel::launcher {

/// `roundel run`: runs the job to its end, prints the verdict if it failed, writes the result file, and
/// returns its status.
/// Call it while the process has one thread, with SIGPIPE ignored. Throws Failure.
[[nodiscard]] int run_job(const Options& options);

}  // namespace roundel::launcher
