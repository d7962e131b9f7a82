#pragma once

#include <string>

#include "launcher/options.h"

namespace roundel::launcher {

/// The ring as a table, one host a row in rank order. Resolves no name and contacts nothing.
[[nodiscard]] std::string describe_ring(const Options& options);

}  // namespace roundel::launcher
