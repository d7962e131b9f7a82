#pragma once

#include <string_view>

namespace roundel {

/// The CUDA toolkit of this build's worker library, such as "13.0.88". Empty if it has no GPU support.
[[nodiscard]] std::string_view cuda_of_build();

}  // namespace roundel
