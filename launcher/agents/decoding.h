#pragma once

#include <optional>

#include "launcher/membership/events.h"
#include "proto/agent.pb.h"

namespace roundel::launcher {

/// The event for Membership that a message from the agent of `host` stands for, if there is one.
[[nodiscard]] std::optional<Event> decode_event(uint32_t host, const wire::FromAgent& message);

}  // namespace roundel::launcher
