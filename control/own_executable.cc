#include "control/own_executable.h"

#include <unistd.h>

#include <array>
#include <climits>

#include "common/failure.h"

namespace roundel {

std::string own_executable() {
  std::array<char, PATH_MAX + 1> path{};
  if (::readlink("/proc/self/exe", path.data(), PATH_MAX) < 0)
    throw_errno("find the roundel executable in /proc");
  return path.data();
}

}  // namespace roundel
