// This process's resident memory, which includes the shared pages that it has touched.
#pragma once

#include <cstddef>

namespace timing {

[[nodiscard]] size_t resident_bytes();

/// The most since the last reset.
[[nodiscard]] size_t peak_resident_bytes();
void reset_peak_resident_bytes();

}  // namespace timing
