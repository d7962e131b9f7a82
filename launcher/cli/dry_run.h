#pragma once

#include "launcher/cli/request.h"

namespace roundel::launcher {

/// The ring as a table, one host a row in rank order, and the settings. Of the hosts, it resolves and
/// contacts only those whose GPUs must be counted. Throws Failure if one of them cannot tell.
[[nodiscard]] Reply dry_run(const DryRun& request, Notes& notes);

}  // namespace roundel::launcher
