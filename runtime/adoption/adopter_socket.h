#pragma once

#include <string>

#include "common/fd.h"

namespace roundel::runtime {

struct AdopterSocket {
  Fd socket;
  bool has_started_adopter = false;
};

/// Connects to this host's adopter for the job with that identity. The first worker to call it starts the
/// adopter, which is no child of it. Throws Failure.
[[nodiscard]] AdopterSocket reach_adopter(const std::string& identity);

}  // namespace roundel::runtime
