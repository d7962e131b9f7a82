#pragma once

#include <string>

namespace roundel::wire {
class Setup;
}

namespace roundel::agent {

/// The record of a real Horovod where the job's Python would look, whose files take the place of Roundel's
/// `horovod`. Empty if there is none. It runs no Python.
[[nodiscard]] std::string find_rival_horovod(const wire::Setup& setup);

}  // namespace roundel::agent
