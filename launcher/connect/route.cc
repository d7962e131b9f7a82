#include "launcher/connect/route.h"

#include <array>
#include <climits>
#include <cstdlib>

#include "common/concat.h"
#include "common/failure.h"

namespace roundel::launcher {
namespace {

constexpr int kSshFailed = 255;
constexpr int kShellCannotRun = 126;
constexpr int kShellNotFound = 127;

std::string own_path() {
  std::array<char, PATH_MAX + 1> path{};
  if (::readlink("/proc/self/exe", path.data(), PATH_MAX) < 0)
    throw_errno("find the roundel executable in /proc");
  return path.data();
}

Spawn ssh_to(const std::string& host, const SshOptions& options) {
  const char* search_path = std::getenv("PATH");
  const auto ssh = find_program("ssh", search_path != nullptr ? search_path : "/usr/bin:/bin", ".");
  if (!ssh) {
    throw Failure(Failure::Kind::kSystem,
                  concat(host, " is a remote host, but there is no ssh in PATH; install the OpenSSH client"));
  }
  std::vector<std::string> arguments{"ssh", "-T", "-o", "BatchMode=yes"};
  if (options.port != 0) arguments.insert(arguments.end(), {"-p", concat(options.port)});
  if (!options.identity_file.empty()) arguments.insert(arguments.end(), {"-i", options.identity_file});
  arguments.insert(arguments.end(), {"--", host, concat("exec ", shell_quote(own_path()), " agent")});
  return {.program = *ssh, .arguments = std::move(arguments), .environment = own_environment()};
}

}  // namespace

std::string Route::explain(const Exit& exit) const {
  if (remote && exit.code == kSshFailed) {
    return concat("cannot log in to ", host, "; check that `ssh ", host, "` works with no prompt");
  }
  if (remote && (exit.code == kShellNotFound || exit.code == kShellCannotRun)) {
    return concat("cannot run ", own_path(), " on ", host, "; install Roundel at that path on every host");
  }
  return concat("the agent on ", host, " did not start: ", remote ? "ssh " : "it ", exit.describe());
}

Route route_to(const std::string& host, const SshOptions& ssh) {
  if (!is_local(host)) return {host, true, ssh_to(host, ssh)};
  // The agent outlives a launcher that is killed, for long enough to stop the workers.
  return {host,
          false,
          {.program = own_path(),
           .arguments = {"roundel", "agent"},
           .environment = own_environment(),
           .dies_with_parent = false}};
}

std::string shell_quote(std::string_view word) {
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return quoted + '\'';
}

}  // namespace roundel::launcher
