#include "launcher/agents/connect/route.h"

#include <algorithm>
#include <cstdlib>

#include "common/failure.h"
#include "control/own_executable.h"
#include "control/split.h"
#include "launcher/agents/connect/locality.h"
#include "launcher/hosts/slurm.h"

namespace roundel::launcher {
namespace {

constexpr int kShellCannotRun = 126;
constexpr int kShellNotFound = 127;

// Runs the first of its arguments that is an executable, or a folder with one called roundel.
constexpr std::string_view kSearchScript =
    R"(for p; do for f in "$p/roundel" "$p"; do [ -f "$f" ] && [ -x "$f" ] && exec "$f" agent; done; done; )"
    R"(echo "no roundel in: $*" >&2; exit 127)";

/// Keeps to what sh, csh and fish read alike, since any may be the login shell.
std::string agent_command(const std::string& remote_path) {
  if (remote_path.empty()) return concat("exec ", shell_quote(own_executable()), " agent");
  std::string command = concat("exec sh -c ", shell_quote(kSearchScript), " sh");
  for (const std::string& item : split(remote_path, ':')) {
    command += item.starts_with("~/") ? " ~/" + shell_quote(item.substr(2)) : ' ' + shell_quote(item);
  }
  return concat(command, ' ', shell_quote(own_executable()));
}

std::string find_tool(const char* name, const std::string& need, const char* fix) {
  const char* search_path = std::getenv("PATH");
  const auto found = find_program(name, search_path != nullptr ? search_path : "/usr/bin:/bin", ".");
  if (!found) throw Failure(Failure::Kind::kSystem, need, ", but there is no ", name, " in PATH; ", fix);
  return *found;
}

Route remote_route(const std::string& first_host, const SshOptions& options) {
  const std::string command = agent_command(options.remote_path);
  const char* agent = std::getenv("OMPI_MCA_plm_rsh_agent");
  if (agent != nullptr && std::string_view(agent).ends_with("/kubexec.sh")) {
    return {.kind = Route::Kind::kKubexec,
            .program = agent,
            .command = concat("[ ! -c /dev/stdin ] || exit ", Route::kNoInputStatus, "; ", command)};
  }
  return {.kind = Route::Kind::kSsh,
          .program = find_tool("ssh", first_host + " is a remote host", "install the OpenSSH client"),
          .command = command};
}

std::vector<std::string> ssh_options(const Host& host, const SshOptions& ssh) {
  std::vector<std::string> options;
  const int port = host.port != 0 ? host.port : ssh.port;
  if (port != 0) options.insert(options.end(), {"-p", concat(port)});
  if (!host.user.empty()) options.insert(options.end(), {"-l", host.user});
  if (!ssh.identity_file.empty()) options.insert(options.end(), {"-i", ssh.identity_file});
  return options;
}

/// srun reads these as options, also with a component's suffix. They describe the job's tasks or its share of
/// another node, or would garble the connection.
bool would_shape_step(const std::string& variable) {
  const auto begins = [&](const char* prefix) { return variable.starts_with(prefix); };
  return std::ranges::any_of(
      std::initializer_list<const char*>{
          "SLURM_NTASKS",   "SLURM_NPROCS", "SLURM_CPUS_PER_", "SRUN_CPUS_PER_TASK", "SLURM_GPUS",
          "SLURM_GPU_BIND", "SLURM_TRES_",  "SLURM_MEM_PER_",  "SLURM_DISTRIBUTION", "SLURM_HOSTFILE",
          "SLURM_HINT",     "SLURM_EXACT",  "SLURM_EXCLUSIVE", "SLURM_CPU_BIND",     "SLURM_LABELIO",
          "SLURM_STD",      "SRUN_INPUT",   "SRUN_OUTPUT",     "SRUN_ERROR",         kSrunArgsVariable},
      begins);
}

/// For a step with --gpus, Slurm 24.11 first picks the nodes that have most, whatever --nodelist says, and
/// then waits for ever if ours is not among them.
void exclude_other_nodes(Route& step, const SlurmOptions& slurm) {
  const auto counts_gpus = [](const std::string& option) { return option.starts_with("--gpus="); };
  if (slurm.steps.size() == 1 || std::ranges::none_of(step.options, counts_gpus)) return;
  std::vector<Host> others;
  for (const auto& [node, options] : slurm.steps) {
    if (node != step.host) others.push_back({node});
  }
  step.options.push_back("--exclude=" + format_node_list(others));
}

Route daemon_route(const Host& host, const DaemonOptions& daemons) {
  return {.host = host.name,
          .kind = Route::Kind::kDaemon,
          .address = join_address(host.address.empty() ? host.name + daemons.domain : host.address,
                                  host.port != 0 ? host.port : daemons.port),
          .daemons = &daemons};
}

}  // namespace

bool names_loopback(const std::string& host) {
  return host == "localhost" || host == "::1" || host.starts_with("127.");
}

std::string join_address(const std::string& host, int port) {
  return host.find(':') == std::string::npos ? concat(host, ':', port) : concat('[', host, "]:", port);
}

bool Route::may_be_elsewhere() const {
  if (kind != Kind::kDaemon) return remote();
  return daemons->are_nodes ? !daemons->are_on_loopback : !names_loopback(host);
}

Spawn Route::spawn() const {
  Spawn spawn{.program = program, .environment = own_environment()};
  std::vector<std::string>& words = spawn.arguments;
  switch (kind) {
    case Kind::kDaemon: throw std::logic_error("a standing agent is dialled");
    case Kind::kSrun:
      // One task that has all that the job has on its node. Without --unbuffered, srun passes whole lines
      // only.
      words = {
          "srun",       "--nodes=1",    "--ntasks=1",      "--nodelist=" + host, "--overlap",
          "--mpi=none", "--unbuffered", "--cpu-bind=none", "--export=ALL",       "--job-name=roundel-agent"};
      words.insert(words.end(), options.begin(), options.end());
      words.insert(words.end(), {"--", "/bin/sh", "-c", command});
      std::erase_if(spawn.environment, would_shape_step);
      if (may_enter_container) set_variable(spawn.environment, kOwnPythonVariable, "");
      break;
    case Kind::kLocal:
      words = {"roundel", "agent"};
      // The agent outlives a launcher that is killed, for long enough to stop the workers.
      spawn.dies_with_parent = false;
      break;
    case Kind::kKubexec:
      // The operator's script puts its first argument, unquoted, behind `kubectl exec`.
      words = {program, adjusted ? "-i " + host : host, command};
      break;
    case Kind::kSsh:
      words = {"ssh", "-T", "-o", "BatchMode=yes", "-o", "RemoteCommand=none"};
      if (adjusted) words.insert(words.end(), {"-o", "StrictHostKeyChecking=accept-new"});
      words.insert(words.end(), options.begin(), options.end());
      words.insert(words.end(), {"--", host, command});
      // The ssh that leads to a jump host does not inherit BatchMode, and could open a dialogue.
      std::erase_if(spawn.environment,
                    [](const std::string& each) { return each.starts_with("SSH_ASKPASS"); });
      spawn.environment.emplace_back("SSH_ASKPASS_REQUIRE=never");
      break;
  }
  return spawn;
}

std::string Route::explain(const Exit& exit) const {
  if (kind == Kind::kSsh && exit.code == kSshFailedStatus) {
    std::string words;
    for (const std::string& word : options) words += word + ' ';
    return concat("cannot log in to ", host, "; check that `ssh ", words, host, "` works with no prompt");
  }
  if (may_enter_container && (exit.code == kShellNotFound || exit.code == kShellCannotRun)) {
    return concat("cannot run ", own_executable(), " in the step on ", host,
                  "; mount it at that path in a container, or name its folder there with --remote-path");
  }
  if (remote() && (exit.code == kShellNotFound || exit.code == kShellCannotRun)) {
    return concat("cannot run ", own_executable(), " on ", host,
                  "; install Roundel at that path on every host, or name its folder with --remote-path");
  }
  if (kind == Kind::kKubexec && (adjusted || exit.code == kNoInputStatus)) {
    return concat("cannot reach ", host, " through ", program,
                  ", which must pass its standard input on; make it use `kubectl exec -i`");
  }
  const std::string who = kind == Kind::kLocal ? "it" : kind == Kind::kSsh ? "ssh" : program;
  return concat("the agent on ", host, " did not start: ", who, ' ', exit.describe());
}

std::vector<Route> plan_routes(const std::vector<Host>& hosts, const ConnectOptions& options) {
  std::vector<Route> routes;
  if (options.daemons) {
    for (const Host& host : hosts) routes.push_back(daemon_route(host, *options.daemons));
    return routes;
  }
  const auto is_allocated = [&](const Host& host) { return options.slurm.steps.contains(host.name); };
  const std::vector<bool> is_here =
      std::ranges::all_of(hosts, is_allocated) ? std::vector<bool>(hosts.size()) : find_local_hosts(hosts);
  const Route local{.program = own_executable()};
  Route remote;
  Route step;
  for (size_t index = 0; index < hosts.size(); ++index) {
    const Host& host = hosts[index];
    if (is_allocated(host) && !step.remote()) {
      step = {.kind = Route::Kind::kSrun,
              .program = find_tool("srun", host.name + " is a node of this Slurm job",
                                   "make Slurm's client available here, or use --agents"),
              .command = agent_command(options.ssh.remote_path),
              .may_enter_container = options.slurm.may_enter_container()};
    }
    if (!is_allocated(host) && !is_here[index] && !remote.remote())
      remote = remote_route(host.name, options.ssh);
    Route& route = routes.emplace_back(is_allocated(host) ? step : is_here[index] ? local : remote);
    route.host = host.name;
    if (route.kind == Route::Kind::kSsh) route.options = ssh_options(host, options.ssh);
    if (route.kind != Route::Kind::kSrun) continue;
    route.options = step_options(host.name, options.slurm);
    exclude_other_nodes(route, options.slurm);
  }
  return routes;
}

std::vector<std::string> step_options(const std::string& node, const SlurmOptions& slurm) {
  std::vector<std::string> options = slurm.steps.at(node);
  options.insert(options.end(), slurm.user_flags.begin(), slurm.user_flags.end());
  return options;
}

std::string shell_quote(std::string_view word) {
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return quoted + '\'';
}

}  // namespace roundel::launcher
