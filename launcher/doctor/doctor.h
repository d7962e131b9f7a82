#pragma once

#include "launcher/options.h"

namespace roundel::launcher {

/// Checks the hosts of a job and the links between them, prints the report, and returns the exit status.
/// Throws Failure if this machine keeps it from looking.
[[nodiscard]] int run_doctor(const Options& job);

}  // namespace roundel::launcher
