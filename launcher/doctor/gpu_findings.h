#pragma once

#include <optional>
#include <vector>

#include "launcher/doctor/doctor.h"
#include "launcher/doctor/report.h"
#include "proto/agent.pb.h"

namespace roundel::launcher {

/// Fills in the report's tables of GPUs and its notices. `inventories` are by host, and missing for those
/// that did not answer. Does no I/O.
void add_gpu_findings(const DoctorOptions& job,
                      const std::vector<std::optional<wire::Inventory>>& inventories, Report& report);

}  // namespace roundel::launcher
