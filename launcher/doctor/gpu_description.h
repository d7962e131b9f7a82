#pragma once

#include <string>
#include <vector>

#include "launcher/text/table.h"
#include "proto/agent.pb.h"

// Puts a host's full inventory into words, for the doctor and --check-build.

namespace roundel::launcher {

/// "CUDA 13.0.88" or "CPU only".
[[nodiscard]] std::string describe_build(const wire::Inventory& inventory);

/// "580.65.06 (CUDA 13.0)", or "none" and why.
[[nodiscard]] std::string describe_driver(const wire::Inventory& inventory);

/// "2.28.9" or "none".
[[nodiscard]] std::string describe_nccl(const wire::Inventory& inventory);

[[nodiscard]] Row gpu_heading();

/// A row for each GPU, under that heading. The first cell is the number that workers know it by.
[[nodiscard]] std::vector<Row> gpu_rows(const wire::Inventory& inventory);

/// What may keep the host's GPUs from being used as the user expects, each with its fix.
[[nodiscard]] std::vector<std::string> gpu_notices(const std::string& host, const wire::Inventory& inventory);

}  // namespace roundel::launcher
