#pragma once

#include <vector>

#include "launcher/hosts/host_list.h"

namespace roundel::launcher {

/// For each host, whether it is this machine and so needs no login: its name is one of ours, or resolves to
/// one of our addresses. A host with a user or port of its own always gets a login.
///
/// Blocks for two seconds at most; a name that has not resolved by then counts as remote. It may start
/// threads. Throws Failure.
[[nodiscard]] std::vector<bool> find_local_hosts(const std::vector<Host>& hosts);

}  // namespace roundel::launcher
