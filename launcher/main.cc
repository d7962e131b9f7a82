#include <csignal>
#include <exception>

#include "agent/agent.h"
#include "common/concat.h"
#include "control/descriptors.h"
#include "control/protocol.h"
#include "launcher/command_line.h"
#include "launcher/job.h"

namespace roundel {
namespace {

int dispatch(const std::vector<std::string>& arguments) {
  fill_standard_descriptors();
  const launcher::Request request = launcher::parse_command_line(arguments);
  if (const auto* reply = std::get_if<launcher::Reply>(&request)) {
    (void)write_all(reply->status == 0 ? STDOUT_FILENO : STDERR_FILENO, reply->text);
    return reply->status;
  }
  ::signal(SIGPIPE, SIG_IGN);
  // If whoever started us ignored it, the kernel would reap our children and their statuses would be lost.
  ::signal(SIGCHLD, SIG_DFL);
  if (const auto* options = std::get_if<launcher::Options>(&request)) return launcher::run_job(*options);
  return agent::serve_stdio();
}

}  // namespace
}  // namespace roundel

int main(int argc, char** argv) {
  try {
    return roundel::dispatch({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    (void)roundel::write_all(STDERR_FILENO, roundel::concat("roundel: ", error.what(), '\n'));
    return roundel::kOwnFailureStatus;
  }
}
