#pragma once

namespace roundel::agent {

/// `roundel agent --list-gpus`, the process that a GpuQuery starts: asks the driver, and writes a serialised
/// Inventory to standard output. If `with_nccl`, a second one follows with only that field, so that the
/// first survives a library that crashes. Returns the exit status.
[[nodiscard]] int list_gpus(bool with_nccl);

}  // namespace roundel::agent
