#pragma once

#include <cuda_runtime_api.h>

#include "collectives/nccl/pass.h"

namespace roundel::collectives::nccl {

/// Loads the kernel on the current device. Left to its first launch, that could wait for a running
/// collective.
[[nodiscard]] cudaError_t load_pass_kernel();

/// The pass has some chunks.
[[nodiscard]] cudaError_t launch_pass(const Pass& pass, cudaStream_t stream);

}  // namespace roundel::collectives::nccl
