#include "agent/checkup/rival_horovod.h"

#include <glob.h>

#include "agent/process/command.h"
#include "control/own_executable.h"
#include "control/split.h"

namespace roundel::agent {
namespace {

/// `folder` is taken as it is written.
std::string first_match(const std::string& folder, const char* pattern) {
  std::string escaped;
  for (const char letter : folder) escaped += letter == '/' ? std::string("/") : std::string{'\\', letter};
  glob_t found{};
  std::string path = ::glob((escaped + pattern).c_str(), 0, nullptr, &found) == 0 ? found.gl_pathv[0] : "";
  ::globfree(&found);
  return path;
}

}  // namespace

std::string find_rival_horovod(const wire::Setup& setup) {
  Variables variables = job_variables(setup);
  std::vector<std::string> folders = split(variables["PYTHONPATH"], ':');
  if (std::string own = own_site_packages(); !own.empty()) folders.push_back(std::move(own));
  for (const std::string& folder : folders) {
    if (std::string path = first_match(folder, "/horovod-[0-9]*-info"); !path.empty()) return path;
  }
  const bool runs_python = !setup.command().empty() && setup.command(0).find("python") != std::string::npos;
  const auto python =
      find_program(runs_python ? setup.command(0) : "python3", variables["PATH"], setup.directory());
  if (!python) return {};
  return first_match(python->substr(0, python->rfind('/')),
                     "/../lib/python3*/*-packages/horovod-[0-9]*-info");
}

}  // namespace roundel::agent
