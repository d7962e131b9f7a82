#include <algorithm>

#include "launcher/agents/connect/route.h"
#include "launcher/cli/cluster_flags.h"
#include "launcher/cli/daemon_flags.h"
#include "launcher/cli/elastic_flags.h"
#include "launcher/cli/run_command.h"
#include "launcher/cli/subcommands.h"
#include "launcher/cli/torchrun_flags.h"
#include "launcher/discovery/pod_identity.h"
#include "launcher/hosts/placement.h"
#include "launcher/text/values.h"

namespace roundel::launcher {
namespace {

constexpr const char* kDefaultKey = "/etc/roundel/key";

constexpr std::string_view kPodIntroduction =
    R"(The entrypoint of every pod of a Kubernetes Indexed Job, or of a Kubeflow job. The first pod is also
the launcher. An elastic job has one more pod for that, with ROUNDEL_POD_ROLE=launcher.

  roundel pod --pods 4 -- python train.py
  roundel pod --service train --min-np 8 -- python train.py

Usage: roundel pod [options] -- COMMAND [ARGUMENT...]
)";

bool is_launcher() {
  const std::string role = variable(kPodRoleVariable);
  if (role.empty() || role == "worker" || role == "launcher") return role == "launcher";
  refuse(kPodRoleVariable, " must be launcher or worker, not ", in_quotes(role));
}

/// Every pod gets a worker, since one that was left out would never hear that the job has ended.
std::vector<Host> staff_pods(const PodIdentity& here, std::optional<uint32_t> slots,
                             std::optional<uint32_t> workers) {
  if (here.peers.empty())
    refuse(
        "a pod cannot see how many its Job has; give that number with --pods N, or in the variable "
        "ROUNDEL_PODS");
  if (!slots && here.slots != 0) slots = here.slots;
  std::vector<Host> hosts;
  hosts.reserve(here.peers.size());
  for (const std::string& name : here.peers)
    hosts.push_back({.name = name, .slots = slots.value_or(1), .gpu_slots = slots ? 0 : kMaxSlots});
  if (!workers) return hosts;
  if (*workers < hosts.size() || (slots && *workers != count_slots(hosts))) {
    refuse("-np asks for ", *workers, " workers, but there are ", hosts.size(), " pods, with ",
           slots ? concat(*slots) : "at least 1", " in each; leave -np out, or make them agree");
  }
  return spread(std::move(hosts), *workers);
}

}  // namespace

/// Those of `roundel run`, less torchrun's and the ones that find and reach hosts.
FlagGroups pod_flags() {
  FlagGroups groups = run_flags();
  std::erase_if(groups,
                [title = torchrun_flags().title](const FlagGroup& group) { return group.title == title; });
  for (FlagGroup& group : groups) {
    std::erase_if(group.flags, [](const Flag& flag) {
      const std::initializer_list<std::string_view> left_out{
          "hosts",         "--ssh-port", "--ssh-identity-file", "--remote-path", "--agents",
          "--key",         "--stdin",    "--slots-per-host",    "--job-name",    "--dry-run",
          "--check-build", "--version"};
      return std::ranges::count(left_out, flag.setting()) != 0;
    });
  }
  groups.insert(groups.begin(),
                {"Pods",
                 {{"--pods", "N", "How many a static job has (default: ROUNDEL_PODS, or Kubeflow's number)"},
                  {"--slots-per-host", "N", "Workers in each pod (default: one per GPU, or else 1)"},
                  {"--service", "NAME",
                   "The pods' headless Service (default: ROUNDEL_SERVICE, or this pod's subdomain)"},
                  {"--key", "FILE", "From `roundel keygen` (default: /etc/roundel/key)"}}});
  return groups;
}

Request parse_pod(std::span<const std::string> words, Notes& notes) {
  const FlagGroups flags = pod_flags();
  Arguments arguments(flags, words);
  if (arguments.has("--help")) return Reply{0, concat(kPodIntroduction, describe_flags(flags))};
  if (arguments.command().empty())
    refuse("there is no command to run; write: roundel pod [options] -- COMMAND");
  arguments.fall_back_on_variable("--pods", "ROUNDEL_PODS");
  arguments.fall_back_on_variable("--service", "ROUNDEL_SERVICE");
  Notes of_job;
  read_config_file(arguments, of_job);
  const bool is_elastic = arguments.has("--min-num-proc") || arguments.has("--on-failure") ||
                          arguments.has("--max-restarts") || read_spares(arguments) != 0;
  const bool launches = is_launcher();

  Options options = read_connection(arguments);
  const std::optional<uint32_t> slots = arguments.whole("--slots-per-host", 1, kMaxSlots);
  std::optional<uint32_t> pods = arguments.whole("--pods", 1, kMaxHosts);
  if (!pods && slots && options.workers.exactly) pods = (*options.workers.exactly + *slots - 1) / *slots;
  PodIdentity here{.service = arguments.text("--service")};
  if (!is_elastic || !launches)
    here = PodIdentity::of(PodIdentity::own_clues(), is_elastic ? std::nullopt : pods, here.service);
  if (is_elastic && here.service.empty()) {
    refuse(
        "an elastic job finds its pods through the headless Service of an Indexed Job; name it with "
        "--service, or in "
        "the variable ROUNDEL_SERVICE");
  }
  if (!is_elastic) options.hosts = staff_pods(here, slots, options.workers.exactly);

  if (!arguments.has("--key") && ::access(kDefaultKey, F_OK) != 0) {
    refuse("there is no key at ", kDefaultKey,
           "; mount there a Secret that holds a file from `roundel keygen`, or use --key");
  }
  arguments.fall_back("--key", {kDefaultKey, "--key"});
  DaemonOptions& daemons =
      options.connect.daemons.emplace(read_daemons(arguments, read_key(arguments.text("--key"))));
  daemons.are_pods = daemons.is_named = true;
  daemons.job_name = "the job";
  if (!here.service.empty()) daemons.domain = '.' + here.service;
  if (is_elastic) daemons.service = here.service;
  // Pods wait for nodes and images.
  if (!arguments.has("--start-timeout") && variable("HOROVOD_START_TIMEOUT").empty() && !is_elastic)
    options.connect.start_timeout = daemons.launcher_timeout;

  read_job(arguments, Dialect::kRoundel, options, of_job);
  options.stdin_rank.reset();
  options.output.shows_workers = false;
  if (launches) {
    notes.insert(notes.end(), of_job.begin(), of_job.end());
    return options;
  }
  const std::string address = join_address("::", daemons.port);
  ServePod request{std::move(options), here.name, address};
  if (!is_elastic && here.index == 0) {
    request.launcher = {"roundel", "pod"};
    request.launcher.insert(request.launcher.end(), words.begin(), words.end());
  }
  return request;
}

}  // namespace roundel::launcher
