#pragma once

#include <span>
#include <string>

#include "launcher/cli/arguments.h"
#include "launcher/cli/request.h"

namespace roundel::launcher {

/// The name under which the user asked for a job.
enum class Dialect { kRoundel, kHorovod };

inline constexpr const char* kVersionLine = "roundel " ROUNDEL_VERSION "\n";

[[nodiscard]] FlagGroups run_flags();

/// Adds the settings of --config-file, if any, for which no flag is given. Throws Failure.
void read_config_file(Arguments& arguments, Notes& notes);

/// Completes options whose hosts and connections have been read. Returns the variables that Horovod's and
/// torchrun's settings make. Throws Failure.
std::vector<std::string> read_job(Arguments& arguments, Dialect dialect, Options& options, Notes& notes);

/// Reads the words after `roundel run` or `horovodrun`, and the files that they name. Throws Failure.
[[nodiscard]] Request parse_run(std::span<const std::string> words, Dialect dialect, Notes& notes);

}  // namespace roundel::launcher
