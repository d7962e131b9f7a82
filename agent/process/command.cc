#include "agent/process/command.h"

#include <sys/stat.h>

#include <fstream>

#include "agent/process/python_command.h"
#include "common/failure.h"
#include "control/own_executable.h"

namespace roundel::agent {
namespace {

constexpr const char* kDefaultPath = "/usr/bin:/bin";

std::string value_or(const Variables& variables, const std::string& name, const std::string& fallback) {
  const auto found = variables.find(name);
  return found == variables.end() ? fallback : found->second;
}

/// NCCL reads these files too, but a variable would override them.
bool is_in_nccl_conf(const std::string& name, const Variables& variables) {
  const std::string own =
      value_or(variables, "NCCL_CONF_FILE", value_or(variables, "HOME", "") + "/.nccl.conf");
  for (const std::string& path : {own, std::string("/etc/nccl.conf")}) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
      if (line.starts_with(name + '=')) return true;
    }
  }
  return false;
}

template <class Strings>
void overlay(Variables& variables, const Strings& environment) {
  for (const std::string& entry : environment) {
    const size_t equals = entry.find('=');
    if (equals != std::string::npos) variables[entry.substr(0, equals)] = entry.substr(equals + 1);
  }
}

std::vector<std::string> flatten(const Variables& variables) {
  std::vector<std::string> environment;
  for (const auto& [name, value] : variables) environment.push_back(concat(name, '=', value));
  return environment;
}

bool can_enter(const std::string& directory) { return ::access(concat(directory, "/.").c_str(), X_OK) == 0; }

std::string why_not_runnable(const std::string& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0) {
    return concat(errno_text(errno), "; it must be at the same path on every host");
  }
  if (S_ISDIR(status.st_mode)) return "it is a directory";
  return "it is not executable; use `chmod +x`, or put its interpreter first";
}

std::string find_bundled(const wire::Setup& setup) {
  const std::string own = own_executable();
  std::string path = own.substr(0, own.rfind('/') + 1) + setup.command(0);
  if (::access(path.c_str(), X_OK) == 0) return path;
  const std::string why = errno_text(errno);
  refuse("cannot run ", path, " on ", setup.name(), ": ", why,
         "; it comes with roundel, so install all of Roundel there");
}

std::string find_in(const wire::Setup& setup, const std::string& search_path) {
  const std::string& host = setup.name();
  const std::string& name = setup.command(0);
  const std::optional<std::string> found = find_program(name, search_path, setup.directory());
  const std::string& expected = setup.expected_program();
  if (!expected.empty() && found != expected) {
    refuse("command '", name, "' is ", expected, " here, but ", host, " has ", found.value_or("none"),
           " in PATH=", search_path, "; install it at the same path, or name its folder with --remote-path");
  }
  if (found) return *found;
  const std::string path = name.starts_with('/') ? name : concat(setup.directory(), '/', name);
  if (name.find('/') != std::string::npos)
    refuse("cannot run '", name, "' on ", host, ": ", why_not_runnable(path));
  const bool is_here = !name.empty() && ::access(path.c_str(), F_OK) == 0;
  refuse("command '", name, "' was not found on ", host, " in PATH=", search_path, "; ",
         is_here ? concat("did you mean ./", name, "?") : "install it there, or give its full path");
}

Spawn resolve_command(const wire::Setup& setup, const Variables& variables) {
  if (setup.command().empty()) refuse("the job has no command");
  const std::string search_path = value_or(variables, "PATH", kDefaultPath);
  if (is_for_python(setup, search_path)) {
    const std::vector<std::string> words =
        python_command(setup, search_path, value_or(variables, "PYTHON_EXEC", ""));
    return {.program = words.front(), .arguments = words};
  }
  return {.program = setup.bundled() ? find_bundled(setup) : find_in(setup, search_path),
          .arguments = {setup.command().begin(), setup.command().end()}};
}

}  // namespace

Variables job_variables(const wire::Setup& setup) {
  Variables variables;
  overlay(variables, own_environment());
  const std::string home = value_or(variables, "HOME", "");
  Variables account;
  overlay(account, setup.account_environment());
  const std::string user = value_or(variables, "USER", "");
  if (value_or(account, "USER", user) == user) overlay(variables, setup.account_environment());
  overlay(variables, setup.environment());

  std::string front;
  for (const std::string& folder : setup.path_front()) {
    front += concat(folder.starts_with("~/") ? home + folder.substr(1) : folder, ':');
  }
  if (!front.empty()) variables["PATH"] = front + value_or(variables, "PATH", kDefaultPath);
  return variables;
}

Spawn spawn_like_worker(const wire::Setup& setup) {
  return {.environment = flatten(job_variables(setup)),
          .directory = can_enter(setup.directory()) ? setup.directory() : ""};
}

void check_directory(const wire::Setup& setup) {
  if (can_enter(setup.directory())) return;
  const std::string why = errno_text(errno);
  refuse("cannot enter the working directory '", setup.directory(), "' on ", setup.name(), ": ", why,
         "; create it there, or start from a directory that every host has");
}

std::string find_command(const wire::Setup& setup) {
  return resolve_command(setup, job_variables(setup)).program;
}

WorkerCommand::WorkerCommand(const wire::Setup& setup) : variables_(job_variables(setup)) {
  if (setup.adopts()) return;
  if (!setup.bundled()) check_directory(setup);
  process_ = resolve_command(setup, variables_);
  if (!setup.bundled() || can_enter(setup.directory())) process_.directory = setup.directory();
}

void WorkerCommand::set_default(const std::string& variable) {
  const size_t equals = variable.find('=');
  const std::string name = variable.substr(0, equals);
  if (name == "NCCL_SOCKET_IFNAME" && is_in_nccl_conf(name, variables_)) return;
  variables_.try_emplace(name, variable.substr(equals + 1));
}

Spawn WorkerCommand::spawn(const std::vector<std::string>& environment, Variables defaults) const {
  Variables variables = variables_;
  overlay(variables, environment);
  variables.merge(defaults);
  Spawn process = process_;
  process.environment = flatten(variables);
  return process;
}

}  // namespace roundel::agent
