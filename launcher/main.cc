#include <csignal>
#include <exception>

#include "agent/adoption/adopter.h"
#include "agent/agent.h"
#include "agent/daemon/serve.h"
#include "agent/gpus/listing.h"
#include "agent/node/node.h"
#include "agent/process/keeper.h"
#include "common/concat.h"
#include "control/descriptors.h"
#include "control/protocol.h"
#include "launcher/cli/command_line.h"
#include "launcher/cli/subcommands.h"
#include "launcher/job/run.h"
#include "launcher/output/node_log.h"

namespace roundel {
namespace {

void say(std::string_view line) { (void)write_all(STDERR_FILENO, concat("roundel: ", line, '\n')); }

// One overload for each kind of Request.

int carry_out(const launcher::Reply& reply) {
  // A reader that has had enough, such as `grep -q`, earns no complaint.
  ::signal(SIGPIPE, SIG_DFL);
  const int error = write_all(reply.status == 0 ? STDOUT_FILENO : STDERR_FILENO, reply.text);
  if (error != 0 && reply.status == 0) throw_errno("write to standard output", error);
  return reply.status;
}

int carry_out(const launcher::Options& options) {
  if (options.connect.runs_on_nodes()) agent::fork_under_init();
  return launcher::run_job(options);
}

int carry_out(const launcher::DryRun& request) {
  launcher::Notes notes;
  const launcher::Reply reply = launcher::dry_run(request, notes);
  for (const std::string& note : notes) say(note);
  return carry_out(reply);
}

int carry_out(const launcher::CheckBuild& /*request*/) {
  return carry_out(launcher::Reply{0, launcher::report_build()});
}

int carry_out(const launcher::DoctorOptions& options) { return launcher::run_doctor(options); }

int carry_out(const launcher::ServeAgent& /*request*/) { return agent::serve_stdio(); }

int carry_out(const launcher::ServeDaemon& request) {
  agent::fork_under_init();
  return agent::serve_daemon(request.address, request.key, request.slots);
}

int carry_out(const launcher::CheckDaemon& request) {
  return agent::check_daemon(request.address, request.key);
}

int carry_out(const launcher::MakeKey& request) {
  write_new_key(request.path);
  return 0;
}

int carry_out(const launcher::ServeNode& request) {
  agent::fork_under_init();
  return agent::serve_node(request.node, [&](EventLoop& loop) -> agent::NodeOutput {
    const auto shown = std::make_shared<launcher::NodeLog>(loop, request.output);
    return {std::bind_front(&launcher::NodeLog::place, shown),
            std::bind_front(&launcher::NodeLog::show, shown)};
  });
}

int carry_out(const AdopterOptions& options) { return agent::serve_adopter(options); }

int carry_out(const launcher::PodGc& task) {
  // A container's first process gets no signal that it has no handler for.
  ::signal(SIGTERM, [](int number) { ::_exit(kSignalledStatus + number); });
  return launcher::run_pod_gc(task);
}

int carry_out(const launcher::StatusQuery& request) {
  ::signal(SIGPIPE, SIG_DFL);
  return launcher::query_job(request);
}

int carry_out(const launcher::CheckpointTask& task) {
  ::signal(SIGPIPE, SIG_DFL);
  return launcher::run_checkpoint_task(task);
}

int carry_out(const launcher::ListGpus& request) { return agent::list_gpus(request.with_nccl); }

int dispatch(const std::vector<std::string>& words) {
  fill_standard_descriptors();
  // If whoever started us ignored it, the kernel would reap our children and their statuses would be lost.
  ::signal(SIGCHLD, SIG_DFL);
  launcher::Notes notes;
  const launcher::Request request = launcher::parse_command_line(words, notes);
  for (const std::string& note : notes) say(note);
  ::signal(SIGPIPE, SIG_IGN);
  return std::visit([](const auto& kind) { return carry_out(kind); }, request);
}

}  // namespace
}  // namespace roundel

int main(int argc, char** argv) {
  try {
    return roundel::dispatch({argv, argv + argc});
  } catch (const std::exception& error) {
    roundel::say(error.what());
    return roundel::kOwnFailureStatus;
  }
}
