#pragma once

#include <string>

namespace roundel {

/// The absolute path of this process's program, with links resolved. Throws Failure.
[[nodiscard]] std::string own_executable();

}  // namespace roundel
