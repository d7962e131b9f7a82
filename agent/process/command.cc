#include "agent/process/command.h"

#include <sys/stat.h>

#include "common/concat.h"
#include "common/failure.h"

namespace roundel::agent {
namespace {

void overlay(std::map<std::string, std::string>& variables, const std::vector<std::string>& environment) {
  for (const std::string& entry : environment) {
    const size_t equals = entry.find('=');
    if (equals != std::string::npos) variables[entry.substr(0, equals)] = entry.substr(equals + 1);
  }
}

[[noreturn]] void refuse(const std::string& message) {
  throw Failure(Failure::Kind::kInvalidArgument, message);
}

void check_directory(const std::string& host, const std::string& directory) {
  if (::access(concat(directory, "/.").c_str(), X_OK) == 0) return;
  const std::string why = errno_text(errno);
  refuse(concat("cannot enter the working directory '", directory, "' on ", host, ": ", why,
                "; create it there, or start from a directory that every host has"));
}

std::string why_not_runnable(const std::string& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0) {
    return concat(errno_text(errno), "; it must be at the same path on every host");
  }
  if (S_ISDIR(status.st_mode)) return "it is a directory";
  return "it is not executable; use `chmod +x`, or put its interpreter first";
}

}  // namespace

Command::Command(const std::string& host, std::string directory, std::vector<std::string> arguments,
                 const std::vector<std::string>& environment)
    : directory_(std::move(directory)), arguments_(std::move(arguments)) {
  if (arguments_.empty()) refuse("the job has no command");
  check_directory(host, directory_);
  overlay(variables_, own_environment());
  overlay(variables_, environment);

  const std::string& name = arguments_.front();
  const std::string search_path = variables_.contains("PATH") ? variables_["PATH"] : "/usr/bin:/bin";
  if (auto found = find_program(name, search_path, directory_)) {
    program_ = std::move(*found);
    return;
  }
  const std::string path = name.starts_with('/') ? name : concat(directory_, '/', name);
  if (name.find('/') != std::string::npos) {
    refuse(concat("cannot run '", name, "' on ", host, ": ", why_not_runnable(path)));
  }
  const bool is_here = !name.empty() && ::access(path.c_str(), F_OK) == 0;
  refuse(concat("command '", name, "' was not found on ", host, " in PATH=", search_path, "; ",
                is_here ? concat("did you mean ./", name, "?") : "install it there, or give its full path"));
}

Spawn Command::spawn(const std::vector<std::string>& environment) const {
  Spawn spawn{.program = program_, .arguments = arguments_, .directory = directory_};
  std::map<std::string, std::string> variables = variables_;
  overlay(variables, environment);
  for (const auto& [name, value] : variables) spawn.environment.push_back(concat(name, '=', value));
  return spawn;
}

}  // namespace roundel::agent
