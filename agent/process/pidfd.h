#pragma once

#include <sys/types.h>

#include <optional>

#include "common/fd.h"

namespace roundel::agent {

/// None if the kernel has no such descriptors, or the process is gone.
[[nodiscard]] Fd open_pidfd(pid_t id, int flags = 0);

/// The wait status of a process or thread that has been reaped, by whomever. It needs Linux 6.15.
[[nodiscard]] std::optional<int> wait_status_of(const Fd& pidfd);

}  // namespace roundel::agent
