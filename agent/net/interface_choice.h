#pragma once

#include <string>
#include <vector>

#include "control/interfaces.h"

namespace roundel::agent {

/// The addresses at which peers might reach a host that has `all`. Only a probe shows which do.
///
/// `wanted` holds interface names and CIDRs, and an address must match one of them. If it is empty, all but
/// loopback will do. Throws a Failure that names `host` if nothing matches.
[[nodiscard]] std::vector<InterfaceAddress> choose_addresses(const std::vector<InterfaceAddress>& all,
                                                             const std::vector<std::string>& wanted,
                                                             const std::string& host);

}  // namespace roundel::agent
