#include "launcher/cli/cluster_flags.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <unistd.h>

#include <algorithm>

#include "launcher/cli/daemon_flags.h"
#include "launcher/cli/elastic_flags.h"
#include "launcher/cli/mpi_operator.h"
#include "launcher/cli/node_flags.h"
#include "launcher/cli/slurm_flags.h"
#include "launcher/hosts/hostfile.h"
#include "launcher/hosts/placement.h"
#include "launcher/hosts/slurm.h"
#include "launcher/text/values.h"

namespace roundel::launcher {
namespace {

constexpr uint32_t kMaxTimeoutSeconds = 86400;

/// The shell cuts `-H a:2, b:2` in two, and the second half would be taken for the command.
void check_list_is_whole(const Arguments& arguments) {
  if (arguments.command().empty()) return;
  const std::string& word = arguments.command().front();
  const std::string_view item = fields_of(word, ',').front();
  const size_t colon = item.rfind(':');
  if (item.empty() ? word.empty() : colon == std::string_view::npos || !is_digits(item.substr(colon + 1)))
    return;
  refuse("the command ", in_quotes(word), " looks like more hosts; put the list of -H in quotes, ",
         "or write it without spaces");
}

WorkerCount read_worker_count(const Arguments& arguments, bool is_for_nodes) {
  const Given* given = arguments.find("--num-proc");
  if (given == nullptr) return {};
  if (lowered(given->value) == "auto") return {.one_per_gpu = true};
  const bool may_span_hosts = is_for_nodes || arguments.has("hosts") ||
                              (!variable("SLURM_JOB_NODELIST").empty() && !arguments.has("--standalone"));
  return {parse_whole(given->origin + ", unless it is 'auto',", given->value, 1,
                      may_span_hosts ? kMaxWorkers : kMaxSlots)};
}

bool read_binding(const Arguments& arguments) {
  const Given* given = arguments.find("--bind-to");
  if (given == nullptr || lowered(given->value) == "numa") return true;
  if (lowered(given->value) != "none")
    refuse("--bind-to must be numa or none, not ", in_quotes(given->value));
  return false;
}

std::vector<Host> hosts_in_allocation(const Arguments& arguments, const WorkerCount& count,
                                      std::vector<SlurmNode> nodes, Notes& notes) {
  const uint32_t gpus = keep_nodes_with_gpus(nodes, notes);
  const bool grows = asks_for_changing_size(arguments);
  const std::optional<uint32_t> most =
      grows ? arguments.whole("--max-num-proc", 1, kMaxWorkers) : std::nullopt;
  const uint32_t spares = read_spares(arguments);
  std::optional<uint32_t> workers = most ? most : count.exactly;
  if (workers) *workers += spares;
  if (gpus != 0 && count.exactly > gpus) {
    notes.push_back(
        concat("-np asks for ", *count.exactly, " workers, but the Slurm job has GPUs for ", gpus));
  } else if (gpus != 0 && workers > gpus) {
    if (spares != 0 && count.exactly.value_or(1) + spares > gpus) {
      refuse("the Slurm job has GPUs for ", gpus, " workers, which leaves too few for --spares ", spares,
             "; lower -np, or ask Slurm for more");
    }
    workers = gpus;
  }
  std::vector<Host> hosts = staff_allocation(nodes, workers, count.one_per_gpu, notes);
  return count.exactly && !grows && spares == 0 ? fill_slots(std::move(hosts), *count.exactly) : hosts;
}

std::vector<Host> read_hosts(const Arguments& arguments, const WorkerCount& count, Notes& notes,
                             std::optional<uint32_t> local_workers) {
  const Given* source = arguments.find("hosts");
  const std::optional<uint32_t> workers = count.exactly;
  const uint32_t spares = read_spares(arguments);
  const auto this_machine = [spares](uint32_t size) {
    if (size + spares > kMaxSlots)
      refuse("--spares asks for more than the limit of ", kMaxSlots, " workers a host");
    return std::vector<Host>{{"localhost", size + spares}};
  };
  if (source == nullptr) {
    if (count.one_per_gpu) return {{.name = "localhost", .slots = 1, .gpu_slots = kMaxSlots}};
    if (const auto most = arguments.whole("--max-num-proc", 1, kMaxSlots);
        most && asks_for_changing_size(arguments)) {
      return this_machine(*most);
    }
    if (!workers && !local_workers) refuse("say how many workers to start with -np, or where with -H");
    return this_machine(workers ? *workers : *local_workers);
  }
  if (source->origin == "--host-discovery-script") return {};
  const bool is_file = source->origin.ends_with("hostfile");
  if (!is_file) check_list_is_whole(arguments);
  const std::string text = arguments.text("hosts");
  std::vector<Host> hosts =
      group_by_rack(is_file ? read_hostfile(text, notes) : parse_host_list(text, notes));
  for (Host& host : hosts) {
    if (count.one_per_gpu && host.gpu_slots == 0) host.gpu_slots = host.slots;
  }
  if (!workers) return hosts;
  if (!depends_on_gpus(hosts) && count_slots(hosts) < *workers) {
    refuse("-np asks for ", *workers, " workers, but the hosts of ", is_file ? one_line(text) : "-H",
           " have slots for ", count_slots(hosts), "; lower -np, or add hosts or slots");
  }
  return asks_for_changing_size(arguments) || spares != 0 ? hosts : fill_slots(std::move(hosts), *workers);
}

SshOptions read_ssh(const Arguments& arguments) {
  SshOptions ssh{.port = static_cast<int>(arguments.whole("--ssh-port", 1, kMaxPort).value_or(0)),
                 .identity_file = arguments.text("--ssh-identity-file"),
                 .remote_path = arguments.text("--remote-path"),
                 .awaits_hosts = is_under_mpi_operator()};
  // ssh expands '~' itself, and the shell has not if the value came after '='.
  const std::string& key = ssh.identity_file;
  if (!key.empty() && !key.starts_with('~') && ::access(key.c_str(), R_OK) != 0) {
    const std::string why = errno_text(errno);
    refuse("cannot read the SSH identity file ", in_quotes(key), ": ", why);
  }
  return ssh;
}

void check_interface(const std::string& origin, std::string_view item) {
  const size_t slash = item.find('/');
  const std::string address(item.substr(0, slash));
  in6_addr parsed{};
  const bool is_v4 = ::inet_pton(AF_INET, address.c_str(), &parsed) == 1;
  const bool is_address = is_v4 || ::inet_pton(AF_INET6, address.c_str(), &parsed) == 1;
  const uint32_t bits = is_v4 ? 32 : 128;
  if (is_address && slash == std::string_view::npos) {
    refuse(origin, ": ", in_quotes(item), " lacks a prefix length; write it like ", item,
           is_v4 ? "/24" : "/64");
  }
  if (is_address && is_digits(item.substr(slash + 1))) {
    (void)parse_whole(concat(origin, ": the prefix length of ", address), item.substr(slash + 1), 0, bits);
  } else if (item.empty() || item.size() >= IFNAMSIZ || !is_made_of_alphanumerics(item, "_.:-+@")) {
    refuse(origin, ": ", in_quotes(item),
           " is neither an interface name nor a CIDR; write the list like eth0,bond0,10.1.0.0/16");
  }
}

NetworkOptions read_network(const Arguments& arguments) {
  NetworkOptions network;
  for (const Given& given : arguments.all("--network-interfaces")) {
    for (const std::string_view piece : fields_of(given.value, ',')) {
      const std::string_view item = trim(piece);
      check_interface(given.origin, item);
      std::vector<std::string>& known = network.interfaces;
      if (std::find(known.begin(), known.end(), item) == known.end()) known.emplace_back(item);
    }
  }
  if (const Given* range = arguments.find("--port-range")) {
    const std::string_view text = range->value;
    const size_t dash = text.find_first_of("-:");
    if (dash == std::string_view::npos) {
      refuse("--port-range needs a first and a last port, like 20000-20019, not ", in_quotes(text));
    }
    const uint32_t first = parse_whole("--port-range: the first port", text.substr(0, dash), 1, kMaxPort);
    const uint32_t last = parse_whole("--port-range: the last port", text.substr(dash + 1), first, kMaxPort);
    network.ports = {static_cast<uint16_t>(first), static_cast<uint16_t>(last)};
  }
  return network;
}

std::optional<uint32_t> read_start_timeout(const Arguments& arguments) {
  if (arguments.has("--start-timeout")) return arguments.whole("--start-timeout", 1, kMaxTimeoutSeconds);
  const std::string inherited = variable("HOROVOD_START_TIMEOUT");
  if (inherited.empty()) return std::nullopt;
  return parse_whole("HOROVOD_START_TIMEOUT", inherited, 1, kMaxTimeoutSeconds);
}

}  // namespace

FlagGroup host_flags() {
  return {
      "Hosts",
      {{"-np --num-proc", "N", "How many workers to start, or auto for one per GPU (default: one per slot)"},
       {"-H --hosts", "LIST", "Hosts like gpu1:4,me@gpu2:4,node[01-08]:2 (default: Slurm's, or localhost)",
        "hosts"},
       {"-hostfile --hostfile", "FILE", "One host a line: NAME slots=N [user=U] [port=P] [rack=R]", "hosts"},
       {"--bind-to", "numa|none", "Whether each worker runs on the NUMA node of its GPU (default: numa)"}}};
}

FlagGroup connection_flags() {
  return {
      "Reaching the hosts",
      {{"--agents", "", "Dial a standing agent on each host, in place of SSH"},
       {"--key", "FILE",
        "The key of those agents, or of the nodes (default for nodes: ~/.config/roundel/key)"},
       {"--agent-port", "PORT", "Agent's port of the hosts that have no port= (default: 7117)"},
       {"-p --ssh-port", "PORT", "SSH port of the hosts that have no port="},
       {"-i --ssh-identity-file", "FILE", "Private key for SSH"},
       {"--remote-path", "DIR[:DIR...]", "Where remote hosts look first for roundel and for the command"},
       kSrunArgsFlag,
       {"--start-timeout", "SECONDS", "How long starting may take (default: HOROVOD_START_TIMEOUT, or 30)"},
       {"--network-interface --network-interfaces", "LIST",
        "Interface names and CIDRs for the workers' data (default: found by probing)"},
       {"--port-range", "FIRST-LAST", "TCP ports that the job may listen on (default: any)"}}};
}

uint32_t most_workers(const Options& options) {
  return options.workers.exactly.value_or(
      options.hosts.empty() || depends_on_gpus(options.hosts) ? kMaxWorkers : count_slots(options.hosts));
}

Options read_connection(const Arguments& arguments, bool is_for_nodes) {
  Options options;
  options.workers = read_worker_count(arguments, is_for_nodes);
  options.program.bind = read_binding(arguments);
  options.connect.ssh = read_ssh(arguments);
  options.program.network = read_network(arguments);
  if (const auto seconds = read_start_timeout(arguments))
    options.connect.start_timeout = std::chrono::seconds(*seconds);
  return options;
}

Options read_cluster(const Arguments& arguments, Notes& notes, std::optional<uint32_t> local_workers) {
  check_is_only_launcher(arguments, notes);
  Options options = read_connection(arguments);
  std::vector<SlurmNode> nodes;
  if (!arguments.has("--standalone")) nodes = read_allocation();
  options.connect.slurm = plan_steps(arguments, nodes, options.connect.start_timeout, notes);
  if (!options.connect.slurm.local_node.empty()) nodes[0].name = "localhost";
  options.hosts = nodes.empty() || arguments.has("hosts")
                      ? read_hosts(arguments, options.workers, notes, local_workers)
                      : hosts_in_allocation(arguments, options.workers, nodes, notes);
  if (arguments.has("--agents")) {
    if (!arguments.has("--key"))
      refuse("--agents needs --key FILE, with the key that the agents were started with");
    options.connect.daemons = read_daemons(arguments, read_key(arguments.text("--key")));
    note_if_readable_by_all(arguments.text("--key"), notes);
  }
  for (const char* flag : {"--key", "--agent-port", "--job-name"}) {
    if (!arguments.has(flag) || options.connect.daemons) continue;
    // A script that starts any number of nodes has it for one too.
    if (!arguments.has("--nnodes")) refuse(flag, " is for standing agents; add --agents, or leave it out");
    notes.push_back(concat(flag, " has no effect with one node"));
  }
  ::unsetenv("ROUNDEL_KEY");  // It is for nodes, and must not reach workers.
  check_srun_args_apply(arguments, options.hosts, options.connect);
  return options;
}

}  // namespace roundel::launcher
