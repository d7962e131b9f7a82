#pragma once

#include <functional>
#include <thread>

namespace roundel {

/// Starts a thread that takes none of the host program's signals. `name` shows in debuggers: 15 bytes at
/// most.
[[nodiscard]] std::thread start_quiet_thread(const char* name, std::function<void()> body);

}  // namespace roundel
