#pragma once

#include "launcher/cli/arguments.h"
#include "launcher/text/refusal.h"

namespace roundel::launcher {

/// The key of -m, --no-python and --run-path. Its value is "module", "program" or "script".
inline constexpr std::string_view kEntryKey = "entry";
/// The key of --no-tags and --log-line-prefix-template.
inline constexpr std::string_view kTagsKey = "tags";

/// Those three.
[[nodiscard]] FlagGroup python_flags();

/// The rest of torchrun's flags, but for --max-restarts.
[[nodiscard]] FlagGroup torchrun_flags();

/// Gives `arguments` what torchrun would take from variables such as PET_NPROC_PER_NODE. Throws Failure.
void fall_back_on_torchrun_variables(Arguments& arguments);

/// Notes the flags that have no effect here. Throws Failure for one whose effect Roundel cannot give.
void check_torchrun_flags(const Arguments& arguments, bool has_several_nodes, Notes& notes);

}  // namespace roundel::launcher
