#pragma once

#include <string>

#include "proto/agent.pb.h"

namespace roundel::agent {

/// Looks for a pip installation of the real Horovod that the job's Python would import in place of Roundel's
/// `horovod`. Returns the path of its metadata folder, or nothing. It runs no Python.
[[nodiscard]] std::string find_rival_horovod(const wire::Setup& setup);

}  // namespace roundel::agent
