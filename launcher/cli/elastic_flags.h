#pragma once

#include "launcher/cli/arguments.h"
#include "launcher/cli/run_command.h"
#include "launcher/job/options.h"

namespace roundel::launcher {

[[nodiscard]] FlagGroup elastic_flags();

/// Whether hosts and workers may come and go, so that -np is only the size to start with.
[[nodiscard]] bool asks_for_changing_size(const Arguments& arguments);

/// The value of --spares, or 0. Throws Failure.
[[nodiscard]] uint32_t read_spares(const Arguments& arguments);

/// Completes options whose hosts and exports have been read. Throws Failure.
void read_elastic(const Arguments& arguments, Dialect dialect, Options& options, Notes& notes);

}  // namespace roundel::launcher
