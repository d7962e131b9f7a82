#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "launcher/agents/host_table.h"
#include "launcher/membership/actions.h"

namespace roundel::launcher {

inline constexpr size_t kFormationFanOut = 32;

using SendCommand = std::function<void(uint32_t host, std::shared_ptr<const std::string> command)>;

/// Calls `send` once for each host of the table, so that all get `formation`, the command for `form`.
///
/// A Formation grows with the hosts, so sending it to each would be quadratic. Only the first
/// kFormationFanOut members get it. Every other host gets FormationSources, and fetches it from two members
/// on the level above it in a tree. Those lie half a level apart, so they seldom fail together.
void spread_formation(const HostTable& hosts, const action::Form& form,
                      const std::shared_ptr<const std::string>& formation, const SendCommand& send);

}  // namespace roundel::launcher
