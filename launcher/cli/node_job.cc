#include "launcher/cli/node_job.h"

#include <algorithm>

#include "launcher/agents/connect/route.h"
#include "launcher/cli/cluster_flags.h"
#include "launcher/cli/daemon_flags.h"
#include "launcher/cli/elastic_flags.h"
#include "launcher/cli/node_key.h"
#include "launcher/discovery/cluster_dns.h"
#include "launcher/discovery/roster.h"
#include "launcher/hosts/placement.h"
#include "launcher/text/table.h"
#include "launcher/text/values.h"

namespace roundel::launcher {
namespace {

/// Every node gets a worker, since one that was left out would never hear that the job has ended.
std::vector<Host> staff_nodes(std::vector<Host> hosts, std::optional<uint32_t> workers, const char* noun) {
  if (!workers) return hosts;
  const bool has_slots = !depends_on_gpus(hosts);
  if (*workers < hosts.size() || (has_slots && *workers != count_slots(hosts))) {
    refuse("-np asks for ", *workers, " workers, but there are ", counted(hosts.size(), noun), ", with ",
           has_slots ? concat(hosts.front().slots) : "at least 1",
           " in each; leave -np out, or make them agree");
  }
  if (has_slots) return hosts;
  for (Host& host : hosts) host.gpu_slots = 0;
  return spread(std::move(hosts), *workers);
}

/// What a node expects before it has met the others: that they are as it is.
std::vector<Host> presumed_hosts(const NodeRendezvous& rendezvous) {
  return std::vector<Host>(
      rendezvous.most_nodes,
      {.name = "node", .slots = rendezvous.slots, .gpu_slots = rendezvous.counts_gpus ? kMaxSlots : 0});
}

/// Only the launcher acts on these, so on another node a different value would do nothing.
std::vector<std::string> job_wide_settings(const Arguments& arguments) {
  std::vector<std::string_view> keys{"--num-proc", "--grace-period", "--torch-backend"};
  for (const Flag& flag : elastic_flags().flags) keys.push_back(flag.setting());
  std::erase(keys, "--slots-per-host");
  std::vector<std::string> settings;
  for (const std::string_view key : keys) {
    if (const Given* given = arguments.find(key)) settings.push_back(concat(key, ' ', given->value));
  }
  return settings;
}

/// The job's least size in nodes, as one in workers. The flags that count workers beat it.
void set_sizes(const Arguments& arguments, const NodeRendezvous& rendezvous, const Roster& roster,
               Policy& policy) {
  if (arguments.has("--min-num-proc") || arguments.has("--num-proc")) return;
  uint32_t workers = roster.least_workers(rendezvous.least_nodes);
  if (rendezvous.least_nodes == rendezvous.most_nodes && policy.spares != 0) {
    if (workers <= policy.spares) refuse(policy.explain_lack_of_slots(workers));
    workers -= policy.spares;
  }
  policy.min_size = policy.first_size = std::min(workers, policy.max_size);
}

std::vector<std::string> own_addresses(const Arguments& arguments, const NodePlace& place,
                                       const Options& options) {
  const std::string host = place.loopback.empty() ? "::" : place.loopback;
  if (place.node.is_pod || arguments.has("--agent-port"))
    return {join_address(host, options.connect.daemons.value().port)};
  std::vector<std::string> addresses;
  const PortRange& ports = options.program.network.ports;
  for (int port = ports.last; port >= ports.first; --port) addresses.push_back(join_address(host, port));
  return addresses;
}

NodeProgram own_program(const ProgramOptions& program) {
  return {.command = program.command,
          .entry = static_cast<int>(program.entry),
          .exports = program.exports,
          .input = program.input,
          .interfaces = program.network.interfaces,
          .first_port = program.network.ports.first,
          .last_port = program.network.ports.last,
          .bind = program.bind};
}

Reply describe_node(const NodeOptions& node) {
  const NodeRendezvous& at = node.rendezvous.value();
  const bool is_master = !at.master_address.empty() && (!at.is_elected || at.is_named());
  return {0, concat(node.name, " is ", at.rank ? concat("node ", *at.rank) : "one", " of ", at.least_nodes,
                    at.least_nodes == at.most_nodes ? "" : concat(" to ", at.most_nodes), " nodes, with ",
                    at.counts_gpus ? "a worker for each GPU" : counted(at.slots, "worker"), ". It ",
                    is_master ? "is" : "registers with", " the master at ", at.master.front(), ".\n")};
}

}  // namespace

bool is_masters_launcher() { return variable(kNodeRoleVariable) == "launcher"; }

bool asks_for_recovery(const Arguments& arguments) {
  return arguments.has("--min-num-proc") || arguments.has("--on-failure") ||
         arguments.has("--max-restarts") || read_spares(arguments) != 0;
}

Request read_node_job(Arguments& arguments, Dialect dialect, NodePlace place, Notes& notes) {
  NodeOptions& node = place.node;
  node.is_elastic = asks_for_recovery(arguments);
  Options options = read_connection(arguments, true);
  std::shared_ptr<Roster> roster;
  if (node.rendezvous && is_masters_launcher()) roster = std::make_shared<Roster>();
  if (!node.is_elastic) {
    options.hosts = staff_nodes(roster ? roster->hosts() : presumed_hosts(node.rendezvous.value()),
                                options.workers.exactly, node.is_pod ? "pod" : "node");
  }

  DaemonOptions& daemons = options.connect.daemons.emplace(read_daemons(arguments, {}));
  daemons.are_nodes = daemons.is_named = true;
  daemons.are_pods = node.is_pod;
  daemons.are_on_loopback = !place.loopback.empty();
  daemons.are_slurm_tasks = place.is_slurm_task;
  daemons.job_name = "the job";
  if (!place.service.empty()) daemons.domain = '.' + absolute_name(place.service);
  if (!node.rendezvous) daemons.service = place.service;
  const bool has_start_timeout =
      arguments.has("--start-timeout") || !variable("HOROVOD_START_TIMEOUT").empty();
  if (node.rendezvous && (has_start_timeout || node.rendezvous->timeout == Duration(0)))
    node.rendezvous->timeout = has_start_timeout ? options.connect.start_timeout : daemons.launcher_timeout;
  if (node.is_pod && !node.is_elastic && !has_start_timeout)
    options.connect.start_timeout = daemons.launcher_timeout;

  Notes of_job;
  read_job(arguments, dialect, options, of_job);
  // Of many pods, one says what concerns all.
  if (!node.is_pod || place.is_launcher || (node.rendezvous && node.rendezvous->rank == 0))
    notes.insert(notes.end(), of_job.begin(), of_job.end());
  options.elastic.policy.hosts_are_pods = options.connect.has_own_pod();
  options.elastic.policy.is_queued = arguments.has("--queued");
  options.stdin_rank.reset();
  options.expects_init = dialect == Dialect::kHorovod;
  if (arguments.has("--dry-run")) return describe_node(node);
  if (options.program.command.empty()) refuse("there is no command to run; put it after the options");

  if (roster) {
    daemons.key = {roster->latest().certificate(), roster->latest().private_key()};
    if (node.is_elastic) set_sizes(arguments, *node.rendezvous, *roster, options.elastic.policy);
    options.elastic.roster = roster;
    notes.clear();  // The master has said them.
  } else {
    NodeKey found = find_node_key(arguments, place.default_key, place.master_host, notes);
    daemons.key = node.key = std::move(found.key);
    if (node.rendezvous && !node.is_pod) node.rendezvous->key_advice = std::move(found.advice);
  }
  if (roster || place.is_launcher) {
    options.output.shows_workers = false;
    return options;
  }
  const Policy& policy = options.elastic.policy;
  if (node.rendezvous && !node.is_pod) node.rendezvous->settings = job_wide_settings(arguments);
  node.addresses = own_addresses(arguments, place, options);
  node.program = own_program(options.program);
  node.outlives_launcher = options.outlives_launcher();
  // Nothing starts a task of srun again.
  node.awaits_new_launcher = !place.is_slurm_task && (policy.rescales() || policy.max_restarts != 0);
  node.patience = daemons.launcher_timeout;
  node.is_verbose = node.is_pod || options.log.verbose;
  return ServeNode{std::move(node), std::move(options.output)};
}

}  // namespace roundel::launcher
