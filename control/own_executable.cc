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

std::string own_site_packages() {
  const std::string own = own_executable();
  const std::string folder = own.substr(0, own.rfind('/'));
  // As a wheel has it, and as a build folder does.
  for (const char* way : {"/../..", "/../python"}) {
    if (::access((folder + way + "/roundel/torch/__init__.py").c_str(), F_OK) == 0) return folder + way;
  }
  return {};
}

}  // namespace roundel
