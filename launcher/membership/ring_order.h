#pragma once

#include <string_view>
#include <vector>

#include "launcher/membership/actions.h"

namespace roundel::launcher {

struct RingCandidate {
  WorkerId worker;
  uint64_t seniority;  ///< Of its host. Lower ones have been in the ring longer.
  std::string_view rack;
};

/// Puts workers into rank order: `first`, if there is one, and then the older hosts, with a host's ranks
/// consecutive and the hosts of one rack side by side.
[[nodiscard]] std::vector<action::Form::Member> order_ring(std::vector<RingCandidate> candidates,
                                                           std::optional<WorkerId> first);

}  // namespace roundel::launcher
