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

/// Completes options whose hosts and connections have been read, from the flags and the config file. Returns
/// the variables that Horovod's and torchrun's settings make. Throws Failure.
std::vector<std::string> read_job(Arguments& arguments, Dialect dialect, Options& options, Notes& notes);

/// Reads the words after `roundel run` or `horovodrun`, and the files that they name. Throws Failure.
[[nodiscard]] Request parse_run(std::span<const std::string> words, Dialect dialect, Notes& notes);

}  // namespace roundel::launcher
