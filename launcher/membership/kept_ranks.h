#pragma once

#include <map>
#include <vector>

#include "launcher/membership/events.h"

namespace roundel::launcher {

/// Workers by their rank.
using Ranks = std::map<uint32_t, WorkerId>;

/// Gives each of `size` ranks that has no survivor to one of the newcomers, who must be enough, and returns
/// all in rank order. A rank stays in its slot of the `last` generation if it can, or else on that host.
/// Ranks that were side by side on a host go to one other host, if one has room.
[[nodiscard]] std::vector<WorkerId> fill_lost_ranks(uint32_t size, Ranks survivors, const Ranks& last,
                                                    const std::vector<WorkerId>& newcomers);

}  // namespace roundel::launcher
