#pragma once

#include <cstddef>
#include <memory>

#include "backend.h"
#include "workload.h"

namespace timing {

// `count` is the number of floats in a rank's larger buffer, and is rounded up to equal blocks where the
// operation has one for each rank. The back end must outlive the workload.
[[nodiscard]] std::unique_ptr<Workload> make_broadcast(Backend& backend, size_t count);
[[nodiscard]] std::unique_ptr<Workload> make_allgather(Backend& backend, size_t count);
[[nodiscard]] std::unique_ptr<Workload> make_reducescatter(Backend& backend, size_t count);
[[nodiscard]] std::unique_ptr<Workload> make_alltoall(Backend& backend, size_t count);

/// A memcpy on each rank, with no library involved: what the machine's memory can do.
[[nodiscard]] std::unique_ptr<Workload> make_copy(Backend& backend, size_t count);

}  // namespace timing
