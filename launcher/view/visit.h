#pragma once

#include "launcher/cli/request.h"

namespace roundel::launcher {

/// `roundel status` and `roundel drain`. Returns the exit status. Throws Failure.
[[nodiscard]] int visit_job(const Visit& visit);

}  // namespace roundel::launcher
