#pragma once

#include <sched.h>

#include <array>
#include <cstdint>
#include <vector>

namespace roundel {

/// As many as Linux supports.
inline constexpr uint32_t kMaxCores = 8192;

using CoreMask = std::array<cpu_set_t, kMaxCores / CPU_SETSIZE>;

/// The cores that the scheduler may run a process on, in ascending order. A cpuset bounds them too.
[[nodiscard]] std::vector<uint32_t> allowed_cores(pid_t process = 0);

}  // namespace roundel
