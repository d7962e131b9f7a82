#pragma once

#include <optional>
#include <string>

#include "proto/agent.pb.h"

namespace roundel::agent {

/// The variables by which CUDA chooses and numbers a process's GPUs.
struct DeviceVariables {
  std::optional<std::string> visible_devices;  ///< CUDA_VISIBLE_DEVICES.
  std::optional<std::string> device_order;     ///< CUDA_DEVICE_ORDER.
};

/// Works out which of the inventory's GPUs a process with those variables sees, and fills in `visible`,
/// `order_unknown` and `ignored_entry`. Does no I/O.
void choose_visible(const DeviceVariables& variables, wire::Inventory& inventory);

}  // namespace roundel::agent
