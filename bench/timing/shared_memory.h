#pragma once

#include <cstddef>
#include <memory>

#include "backend.h"

namespace timing {

/// Zeroed memory that all ranks share, with no library involved. Every rank must call it. They must be on one
/// machine and share the folder for temporary files.
[[nodiscard]] std::shared_ptr<void> share_memory(Backend& backend, size_t bytes);

}  // namespace timing
