#include "agent/process/python_command.h"

#include <cstdlib>
#include <fstream>

#include "common/failure.h"
#include "control/child.h"
#include "control/protocol.h"

namespace roundel::agent {
namespace {

std::string in_job_directory(const wire::Setup& setup, const std::string& path) {
  return path.starts_with('/') ? path : concat(setup.directory(), '/', path);
}

/// For an executable file. One that cannot be read may still be a binary.
bool kernel_can_run(const std::string& path) {
  std::ifstream file(path);
  std::string start(4, '\0');
  file.read(start.data(), std::ssize(start));
  return !file.is_open() || start.starts_with("#!") || start == "\177ELF";
}

std::string find_python(const wire::Setup& setup, const std::string& search_path,
                        const std::string& python_exec) {
  const char* own = std::getenv(kOwnPythonVariable);
  std::string name = python_exec.empty() ? setup.python() : python_exec;
  if (name.empty()) name = own != nullptr && *own != '\0' ? own : "python3";
  if (const auto found = find_program(name, search_path, setup.directory())) return *found;
  refuse("cannot run Python on ", setup.name(), ": ", python_exec.empty() ? "" : "PYTHON_EXEC names it, but ",
         "there is no program '", name, '\'',
         name.find('/') == std::string::npos ? " in PATH=" + search_path : "",
         "; install it there, or set PYTHON_EXEC to an interpreter that every host has");
}

}  // namespace

bool is_for_python(const wire::Setup& setup, const std::string& search_path) {
  if (setup.entry() != wire::Setup::DETECT) return setup.entry() != wire::Setup::PROGRAM;
  if (!setup.command(0).ends_with(".py")) return false;
  const auto program = find_program(setup.command(0), search_path, setup.directory());
  // If the launcher's PATH has such a program, this host must not quietly run something else.
  return program ? !kernel_can_run(in_job_directory(setup, *program)) : setup.expected_program().empty();
}

std::vector<std::string> python_command(const wire::Setup& setup, const std::string& search_path,
                                        const std::string& python_exec) {
  std::vector<std::string> words{find_python(setup, search_path, python_exec), "-u"};
  if (setup.entry() == wire::Setup::MODULE) {
    words.emplace_back("-m");
  } else if (::access(in_job_directory(setup, setup.command(0)).c_str(), R_OK) != 0) {
    const std::string why = errno_text(errno);
    refuse("cannot read the script '", setup.command(0), "' on ", setup.name(), ": ", why,
           "; it must be at the same path on every host");
  }
  words.insert(words.end(), setup.command().begin(), setup.command().end());
  return words;
}

}  // namespace roundel::agent
