#include <algorithm>

#include "launcher/agents/connect/route.h"
#include "launcher/cli/cluster_flags.h"
#include "launcher/cli/node_job.h"
#include "launcher/cli/subcommands.h"
#include "launcher/cli/torchrun_flags.h"
#include "launcher/discovery/cluster_dns.h"
#include "launcher/discovery/pod_identity.h"
#include "launcher/text/values.h"

namespace roundel::launcher {
namespace {

constexpr const char* kPodRoleVariable = "ROUNDEL_POD_ROLE";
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

/// The first pod is the master.
NodeRendezvous meet_at_first_pod(const Arguments& arguments, const PodIdentity& here) {
  if (here.peers.empty())
    refuse(
        "a pod cannot see how many its Job has; give that number with --pods N, or in the variable "
        "ROUNDEL_PODS");
  const int port = static_cast<int>(arguments.whole("--agent-port", 1, kMaxPort).value_or(kAgentPort));
  const uint32_t slots = arguments.whole("--slots-per-host", 1, kMaxSlots).value_or(here.slots);
  const auto pods = static_cast<uint32_t>(here.peers.size());
  const std::string& first = here.peers.front();
  const std::string master =
      here.service.empty() ? absolute_name(first) : first + '.' + absolute_name(here.service);
  return {.master = {join_address(master, port)},
          .master_address = here.index == 0 ? join_address("::", port) : "",
          .least_nodes = pods,
          .most_nodes = pods,
          .names = here.peers,
          .rank = here.index,
          .slots = std::max(slots, 1U),
          .counts_gpus = slots == 0};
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
                  {"--queued", "", "An elastic job's launcher waits without limit while it has no pod"},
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
  read_config_file(arguments, notes);
  const bool is_elastic = asks_for_recovery(arguments);
  if (arguments.has("--queued") && !is_elastic) refuse("--queued is for elastic jobs; leave it out");
  const bool launches = is_launcher();
  if (launches && !is_elastic) {
    refuse(kPodRoleVariable,
           " is launcher, but a static job has its launcher in the first pod; remove this pod, "
           "or make the job elastic with --min-np");
  }

  const std::optional<uint32_t> slots = arguments.whole("--slots-per-host", 1, kMaxSlots);
  const std::optional<uint32_t> workers = read_connection(arguments, true).workers.exactly;
  std::optional<uint32_t> pods = arguments.whole("--pods", 1, kMaxHosts);
  if (!pods && slots && workers) pods = (*workers + *slots - 1) / *slots;
  PodIdentity here{.service = arguments.text("--service")};
  if (!launches)
    here = PodIdentity::of(PodIdentity::own_clues(), is_elastic ? std::nullopt : pods, here.service);
  if (is_elastic && here.service.empty()) {
    refuse(
        "an elastic job finds its pods through the headless Service of an Indexed Job; name it with "
        "--service, or in the variable ROUNDEL_SERVICE");
  }
  NodePlace place{.node = {.name = here.name, .is_pod = true},
                  .default_key = kDefaultKey,
                  .service = here.service,
                  .is_launcher = launches};
  if (const std::string limit = variable("ROUNDEL_DRAIN_TIMEOUT"); is_elastic && !limit.empty())
    place.node.drain_timeout =
        std::chrono::seconds(parse_whole("ROUNDEL_DRAIN_TIMEOUT", limit, 1, INT32_MAX));
  if (!is_elastic) {
    NodeRendezvous& rendezvous = place.node.rendezvous.emplace(meet_at_first_pod(arguments, here));
    rendezvous.launcher = {"roundel", "pod"};
    rendezvous.launcher.insert(rendezvous.launcher.end(), words.begin(), words.end());
  }
  return read_node_job(arguments, Dialect::kRoundel, std::move(place), notes);
}

}  // namespace roundel::launcher
