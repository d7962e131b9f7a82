#pragma once

#include <string>

#include "launcher/cli/flag.h"

namespace roundel::launcher {

/// The options part of a subcommand's help: each group under its title, for a terminal of 100 columns.
[[nodiscard]] std::string describe_flags(const FlagGroups& groups);

}  // namespace roundel::launcher
