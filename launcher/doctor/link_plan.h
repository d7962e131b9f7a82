#pragma once

#include <cstdint>
#include <vector>

#include "launcher/doctor/report.h"

namespace roundel::launcher {

/// The links to test among the hosts of `ring`: from each to the next, and from each to the first, at which a
/// job's workers meet.
[[nodiscard]] std::vector<Report::Link> plan_links(const std::vector<uint32_t>& ring);

}  // namespace roundel::launcher
