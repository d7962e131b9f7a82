#include <csignal>
#include <exception>

#include "agent/agent.h"
#include "agent/daemon/serve.h"
#include "agent/gpus/listing.h"
#include "agent/process/keeper.h"
#include "common/concat.h"
#include "control/descriptors.h"
#include "control/protocol.h"
#include "launcher/cli/command_line.h"
#include "launcher/cli/subcommands.h"
#include "launcher/job/run.h"
#include "launcher/output/pod_log.h"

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
  if (options.connect.runs_in_pods()) agent::fork_under_init();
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

int carry_out(const launcher::ServePod& request) {
  agent::fork_under_init();
  const launcher::DaemonOptions& daemons = request.job.connect.daemons.value();
  const auto open_log = [&](EventLoop& loop) -> agent::Pod::Show {
    return std::bind_front(&launcher::PodLog::show,
                           std::make_shared<launcher::PodLog>(loop, request.job.output));
  };
  return agent::serve_pod({.name = request.name,
                           .address = request.address,
                           .key = daemons.key,
                           .is_elastic = !request.job.elastic.policy.is_static(),
                           .patience = daemons.launcher_timeout,
                           .launcher = request.launcher,
                           .role_variable = launcher::kPodRoleVariable,
                           .open_log = open_log});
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
  launcher::Notes notes;
  const launcher::Request request = launcher::parse_command_line(words, notes);
  for (const std::string& note : notes) say(note);
  ::signal(SIGPIPE, SIG_IGN);
  // If whoever started us ignored it, the kernel would reap our children and their statuses would be lost.
  ::signal(SIGCHLD, SIG_DFL);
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
