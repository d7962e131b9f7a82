#pragma once

#include <cstdint>
#include <string>

#include "control/key.h"

// The commands that stand for a Daemon. Call them while the process has one thread, with SIGPIPE ignored.
// They return the exit status, and throw Failure.

namespace roundel::agent {

/// `roundel agent --listen`: serves jobs until a signal stops it and the last has gone.
[[nodiscard]] int serve_daemon(const std::string& address, const Key& key, uint32_t slots);

/// `roundel agent --check`: asks a standing agent for its health.
[[nodiscard]] int check_daemon(const std::string& address, const Key& key);

}  // namespace roundel::agent
