#pragma once

#include <cstddef>
#include <memory>

#include "backend.h"
#include "workload.h"

namespace timing {

// A float32 sum over `count` elements. The back end must outlive the workload.
[[nodiscard]] std::unique_ptr<Workload> allreduce_in_place(Backend& backend, size_t count);
[[nodiscard]] std::unique_ptr<Workload> allreduce_out_of_place(Backend& backend, size_t count);

}  // namespace timing
