#pragma once

#include <cstddef>
#include <string_view>

#include "launcher/cli/arguments.h"
#include "launcher/text/refusal.h"

namespace roundel::launcher {

inline constexpr size_t kMaxConfigBytes = size_t{64} << 10;

/// Gives `arguments` the settings of Horovod's YAML file that no flag has set, and notes the keys that it
/// ignores. Messages call the file `name`. Throws Failure.
void apply_config(std::string_view name, std::string_view bytes, Arguments& arguments, Notes& notes);

}  // namespace roundel::launcher
