#pragma once

#include "launcher/cli/arguments.h"
#include "launcher/job/options.h"

namespace roundel::launcher {

[[nodiscard]] FlagGroup output_flags();

/// Where the workers' lines go and how they are tagged, from those flags and torchrun's. Throws Failure.
[[nodiscard]] OutputOptions read_output(const Arguments& arguments, const std::vector<Host>& hosts,
                                        Notes& notes);

}  // namespace roundel::launcher
