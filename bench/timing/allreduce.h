#pragma once

#include <cstddef>
#include <memory>

#include "backend.h"
#include "workload.h"

namespace timing {

struct AllreduceForm {
  bool in_place = false;
  bool library_buffers = false;
};

// Float32 sums over `count` elements. The back end must outlive the workload.
[[nodiscard]] std::unique_ptr<Workload> make_allreduce(Backend& backend, size_t count, AllreduceForm form);
/// In place, on so many separate tensors at once.
[[nodiscard]] std::unique_ptr<Workload> make_async_allreduces(Backend& backend, size_t count, size_t tensors);

}  // namespace timing
