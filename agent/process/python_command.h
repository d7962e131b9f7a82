#pragma once

#include <string>
#include <vector>

#include "proto/agent.pb.h"

namespace roundel::agent {

/// Whether the job's command is a script or module for Python, and not a program that this host can execute.
[[nodiscard]] bool is_for_python(const wire::Setup& setup, const std::string& search_path);

/// Such a command behind the interpreter's path and options. `python_exec` is the workers' PYTHON_EXEC, or
/// empty. Throws a Failure that names the host if the interpreter or the script is missing.
[[nodiscard]] std::vector<std::string> python_command(const wire::Setup& setup,
                                                      const std::string& search_path,
                                                      const std::string& python_exec);

}  // namespace roundel::agent
