#pragma once

#include <string>

namespace roundel {

/// The absolute path of this process's program, with links resolved. Throws Failure.
[[nodiscard]] std::string own_executable();

/// The folder of Python packages that has this executable in its `roundel`. Empty if there is none.
[[nodiscard]] std::string own_site_packages();

}  // namespace roundel
