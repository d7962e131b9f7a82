#pragma once

#include <string>
#include <vector>

#include "launcher/cli/arguments.h"
#include "launcher/output/job_output.h"
#include "launcher/text/refusal.h"

namespace roundel::launcher {

/// Checks each of Horovod's settings that was given, and returns their variables as NAME=value.
/// Notes those that have no effect. Throws Failure.
[[nodiscard]] std::vector<std::string> horovod_variables(const Arguments& arguments, Notes& notes);

/// The launcher's share of the log settings. Inherited variables count where no flag or key is given.
[[nodiscard]] LogOptions read_log_options(const Arguments& arguments);

}  // namespace roundel::launcher
