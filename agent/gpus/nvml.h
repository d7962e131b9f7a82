#pragma once

#include <string_view>

#include "proto/agent.pb.h"

namespace roundel::agent {

/// Whether a process with this LD_LIBRARY_PATH may find NVML. Loads nothing, and takes microseconds.
[[nodiscard]] bool may_have_nvml(std::string_view library_path);

/// Fills in the driver and the GPUs, or why there are none, or the fault. On a sick host it may never return.
void ask_nvml(wire::Inventory& inventory);

}  // namespace roundel::agent
