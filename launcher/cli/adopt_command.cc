#include "launcher/cli/adopt_command.h"

#include <algorithm>
#include <array>

#include "control/split.h"
#include "launcher/agents/connect/route.h"
#include "launcher/cli/cluster_flags.h"
#include "launcher/cli/node_job.h"
#include "launcher/cli/run_command.h"
#include "launcher/discovery/slurm_step.h"
#include "launcher/text/values.h"

namespace roundel::launcher {
namespace {

constexpr size_t kFixedWords = 4;

/// This host's part in the job.
struct AdoptedHost {
  std::string launcher;
  uint32_t size = 0;
  std::vector<uint32_t> ranks{};
  std::vector<std::string> master{};  ///< Its port, and then its addresses.

  [[nodiscard]] bool has_rank_0() const { return std::ranges::count(ranks, 0) != 0; }
};

/// Those of `roundel run` that concern neither starting nor stopping workers.
Arguments read_adoption_flags(const std::string& program) try {
  constexpr auto kKept = std::to_array<std::string_view>(
      {"--agent-port", "--hang-timeout", "--host-timeout", "--master-addr", "--master-port", "--metrics-port",
       "--network-interfaces", "--port-range", "--result-file", "--start-timeout", "--verbose"});
  static const FlagGroups flags = [&] {
    FlagGroups groups = run_flags();
    for (FlagGroup& group : groups)
      std::erase_if(group.flags,
                    [&](const Flag& flag) { return std::ranges::count(kKept, flag.setting()) == 0; });
    return groups;
  }();
  std::vector<std::string> words = split(variable("ROUNDEL_OPTIONS"), ' ');
  Arguments(flags, words).refuse_command("run");
  words.insert(words.end(), {"--", program});
  return {flags, words};
} catch (const Failure& failure) {
  refuse("in ROUNDEL_OPTIONS, which takes only the flags that docs/mpirun.md lists: ", failure.what());
}

/// As stall reports come, if the user has said when.
Duration reminder_interval() {
  const std::string text = variable("HOROVOD_STALL_CHECK_TIME_SECONDS");
  const int seconds = is_digits(text) && text.size() < 7 ? std::stoi(text) : 0;
  return std::chrono::seconds(seconds > 0 ? seconds : 60);
}

std::string name_in_job() {
  const std::string slurm = variable("SLURMD_NODENAME");
  return slurm.empty() ? own_host_name() : slurm;
}

/// torchrun's store has MASTER_PORT, and the next job on these hosts may well have the port after that.
uint32_t port_for_job(const std::string& job) {
  constexpr uint32_t kFirstPort = 20'000;
  constexpr uint32_t kPorts = 8'999;
  return kFirstPort + fingerprint(job) % kPorts;
}

/// For a launcher that has no private channel. The nodes then need the user's key.
void find_master(const Arguments& arguments, const AdoptedHost& own, NodePlace& place) {
  NodeRendezvous& rendezvous = place.node.rendezvous.value();
  const std::optional<SlurmStep> step = own.launcher == "srun" ? SlurmStep::own() : std::nullopt;
  rendezvous.job = step ? "step " + step->id
                        : concat(variable("TORCHELASTIC_RUN_ID"), variable("PMIX_NAMESPACE"), ':',
                                 variable("MASTER_PORT"));
  place.master_host = arguments.has("--master-addr") ? arguments.text("--master-addr")
                      : step                         ? step->first_host()
                                                     : variable("MASTER_ADDR");
  if (place.master_host.empty()) {
    refuse(
        "the hosts of this job cannot find each other, since libpmix.so.2 cannot be loaded. Install it, or "
        "name mpirun's own in ROUNDEL_PMIX_LIBRARY, or name rank 0's host with `-x MASTER_ADDR=HOST`");
  }
  const auto port = static_cast<int>(arguments.whole("--master-port", 1, kMaxPort)
                                         .value_or(step ? step->port() : port_for_job(rendezvous.job)));
  if (names_loopback(place.master_host)) rendezvous.own_host = place.loopback = place.master_host;
  rendezvous.master = {join_address(place.master_host, port)};
  if (step ? step->own_node == step->nodes.front() : own.has_rank_0())
    rendezvous.master_address = join_address(place.loopback.empty() ? "::" : place.loopback, port);
}

Request read_adopted_node(Arguments& arguments, const AdoptedHost& own, std::span<const std::string> words,
                          Notes& notes) {
  NodePlace place{.node = {.name = name_in_job()}};
  NodeRendezvous& rendezvous = place.node.rendezvous.emplace();
  rendezvous.launcher = {"roundel", "agent", kLaunchAdoptedFlag};
  rendezvous.launcher.insert(rendezvous.launcher.end(), words.begin(), words.end());
  rendezvous.least_nodes = rendezvous.most_nodes = own.size;
  rendezvous.rank = std::ranges::min(own.ranks);
  rendezvous.ranks = own.ranks;
  rendezvous.slots = own.ranks.size();
  rendezvous.quiet_time = reminder_interval();
  if (own.master.empty()) {
    find_master(arguments, own, place);
  } else {
    const auto port = static_cast<int>(parse_whole("the master's port", own.master.front(), 1, kMaxPort));
    for (const std::string& address : std::span(own.master).subspan(1))
      rendezvous.master.push_back(join_address(address, port));
    if (arguments.has("--master-addr"))
      rendezvous.master = {join_address(arguments.text("--master-addr"), port)};
    if (own.has_rank_0()) rendezvous.master_address = join_address("::", port);
  }
  return read_node_job(arguments, Dialect::kRoundel, std::move(place), notes);
}

Options read_adopted_host(Arguments& arguments, const AdoptedHost& own, Notes& notes) {
  Options options = read_connection(arguments);
  options.hosts = {{.name = own_host_name(), .slots = own.size, .ranks = own.ranks}};
  read_job(arguments, Dialect::kRoundel, options, notes);
  options.stdin_rank.reset();
  return options;
}

void check_each_rank_is_once(const Options& options, const AdoptedHost& own) {
  std::vector<bool> is_taken(own.size);
  for (const Host& host : options.hosts) {
    for (const uint32_t rank : host.ranks) {
      if (rank >= own.size || is_taken[rank])
        refuse("two workers say that they are rank ", rank, "; leave the variables as ", own.launcher,
               " has set them");
      is_taken[rank] = true;
    }
  }
}

// An mpirun within Slurm has a step too, whose tasks are its daemons.
void note_several_torchruns(Notes& notes) {
  const std::string nodes = variable("GROUP_WORLD_SIZE");
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    const std::string copies = variable(name);
    if (!is_digits(copies) || !is_digits(nodes)) continue;
    if (parse_whole(name, copies, 0, kMaxWorkers) > parse_whole("GROUP_WORLD_SIZE", nodes, 0, kMaxWorkers)) {
      notes.push_back(
          concat("torchrun has been started ", copies, " times (", name, " says so), but this job has ",
                 nodes, " of them, so the others train apart from it. For one job, give torchrun --nnodes ",
                 copies, " and one --rdzv-endpoint"));
    }
    return;
  }
}

}  // namespace

Request parse_adopt(const std::string& socket_name) {
  const Arguments arguments = read_adoption_flags("roundel");
  const Options options = read_connection(arguments);
  const NetworkOptions& network = options.program.network;
  const std::optional<uint32_t> port = arguments.whole("--master-port", 1, kMaxPort);
  const bool has_timeout = arguments.has("--start-timeout") || !variable("HOROVOD_START_TIMEOUT").empty();
  return AdopterOptions{
      .socket_name = socket_name,
      .host = name_in_job(),
      .timeout = has_timeout ? options.connect.start_timeout : DaemonOptions().launcher_timeout,
      .reminder_interval = reminder_interval(),
      .interfaces = network.interfaces,
      .first_port = static_cast<uint16_t>(port.value_or(network.ports.first)),
      .last_port = static_cast<uint16_t>(port.value_or(network.ports.last))};
}

Request parse_adopted_job(std::span<const std::string> words, Notes& notes) {
  if (words.size() < kFixedWords) refuse(kLaunchAdoptedFlag, " is not for use by hand");
  AdoptedHost own{.launcher = words[0],
                  .size = parse_whole("the job's size", words[2], 1, kMaxWorkers),
                  .master = {words.begin() + kFixedWords, words.end()}};
  for (const std::string_view rank : fields_of(words[3], ','))
    own.ranks.push_back(parse_whole("a rank", rank, 0, own.size - 1));
  Arguments arguments = read_adoption_flags(words[1]);
  if (const std::optional<SlurmStep> step = SlurmStep::own(); step && own.has_rank_0())
    step->note_unused_components(notes);
  Request request = own.ranks.size() == own.size ? read_adopted_host(arguments, own, notes)
                                                 : read_adopted_node(arguments, own, words, notes);
  if (auto* node = std::get_if<ServeNode>(&request)) {
    node->node.program.bind = false;
    node->node.ignores_signals = true;
  } else {
    Options& options = std::get<Options>(request);
    check_each_rank_is_once(options, own);
    options.program.adopts = true;
    options.program.bind = false;
    if (own.launcher == "torchrun") note_several_torchruns(notes);
  }
  return request;
}

}  // namespace roundel::launcher
