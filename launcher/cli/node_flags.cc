#include "launcher/cli/node_flags.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cmath>

#include "common/lost_launcher.h"
#include "launcher/agents/connect/locality.h"
#include "launcher/agents/connect/route.h"
#include "launcher/cli/daemon_flags.h"
#include "launcher/cli/elastic_flags.h"
#include "launcher/cli/torchrun_job.h"
#include "launcher/discovery/slurm_step.h"
#include "launcher/text/values.h"

namespace roundel::launcher {
namespace {

constexpr uint32_t kStaticPort = 29500;
constexpr uint32_t kC10dPort = 29400;
constexpr uint32_t kMaxRendezvousSeconds = 7 * 86'400;

struct Endpoint {
  std::string host;
  int port = 0;
  std::string origin{};  ///< The flag that has named the host, if any has.
};

void read_node_count(const Given& given, NodeRendezvous& rendezvous) {
  const std::vector<std::string_view> bounds = fields_of(given.value, ':');
  if (bounds.size() > 2) refuse(given.origin, " must be N or MIN:MAX, not ", in_quotes(given.value));
  rendezvous.least_nodes = parse_whole(given.origin, bounds.front(), 1, kMaxHosts);
  rendezvous.most_nodes = bounds.size() == 1 ? rendezvous.least_nodes
                                             : parse_whole(given.origin + ": the second number",
                                                           bounds.back(), rendezvous.least_nodes, kMaxHosts);
}

/// With torchrun's static back end the node ranks count, and with c10d they do not.
bool is_static_backend(const Arguments& arguments) {
  const Given* given = arguments.find("--rdzv-backend");
  if (given == nullptr || given->value == "static") return true;
  if (given->value != "c10d") {
    refuse(given->origin, " must be c10d or static, not ", in_quotes(given->value),
           "; no etcd is needed, so name one of the nodes in --rdzv-endpoint");
  }
  return false;
}

Endpoint read_endpoint(const Arguments& arguments, const std::optional<SlurmStep>& step, Notes& notes) {
  const uint32_t usual_port = step ? step->port() : is_static_backend(arguments) ? kStaticPort : kC10dPort;
  const uint32_t port = arguments.whole("--master-port", 1, kMaxPort).value_or(usual_port);
  if (const Given* given = arguments.find("--rdzv-endpoint"); given != nullptr && !given->value.empty()) {
    if (const Given* other = arguments.find("--master-addr"))
      notes.push_back(concat(other->origin, " has no effect: ", given->origin, " names the master"));
    const std::string address = parse_address(*given, "", port, 1);
    const size_t colon = address.rfind(':');
    if (colon == 0) refuse(given->origin, " is ", in_quotes(given->value), ", which names no host");
    const size_t bracket = address.starts_with('[') ? 1 : 0;
    return {address.substr(bracket, colon - 2 * bracket), std::stoi(address.substr(colon + 1)),
            given->origin};
  }
  if (const Given* given = arguments.find("--master-addr"))
    return {read_host_name(arguments, "--master-addr"), static_cast<int>(port), given->origin};
  if (!step) {
    refuse(
        "a job of several nodes needs a master; name one of them with --master-addr HOST or "
        "--rdzv-endpoint HOST:PORT, the same on all");
  }
  return {step->first_host(), static_cast<int>(port)};
}

/// Returns is_host, if it is given.
std::optional<bool> read_rendezvous_settings(const Arguments& arguments, NodeRendezvous& rendezvous,
                                             Notes& notes) {
  std::optional<bool> is_host;
  const Given* given = arguments.find("--rdzv-conf");
  if (given == nullptr || trim(given->value).empty()) return is_host;
  for (const std::string_view item : fields_of(given->value, ',')) {
    const size_t equals = item.find('=');
    if (equals == std::string_view::npos)
      refuse(given->origin, ": ", in_quotes(item), " is not KEY=VALUE; write it like join_timeout=600");
    const std::string_view key = trim(item.substr(0, equals));
    const std::string_view value = trim(item.substr(equals + 1));
    const std::string what = concat(given->origin, "'s ", one_line(key));
    if (key == "is_host") {
      is_host = parse_truth(what, value);
    } else if (key == "last_call_timeout") {
      rendezvous.last_call = Duration(std::llround(1000 * parse_real(what, value, kMaxRendezvousSeconds)));
    } else if (key == "join_timeout" || key == "timeout") {
      rendezvous.timeout = std::chrono::seconds(parse_whole(what, value, 1, kMaxRendezvousSeconds));
    } else {
      notes.push_back(what +
                      " has no effect: only join_timeout, timeout, last_call_timeout and is_host have");
    }
  }
  return is_host;
}

std::optional<uint32_t> read_node_rank(const Arguments& arguments, const NodeRendezvous& rendezvous,
                                       const std::optional<SlurmStep>& step, Notes& notes) {
  const Given* given = arguments.find("--node-rank");
  const bool is_whole_step = step && step->tasks == rendezvous.most_nodes;
  if (given != nullptr && is_static_backend(arguments)) {
    const uint32_t rank = parse_whole(given->origin, given->value, 0, rendezvous.most_nodes - 1);
    if (is_whole_step && rank == 0 && step->task != 0) {
      refuse(given->origin, " is 0 in task ", step->task,
             " of srun, as when the batch script expands $SLURM_PROCID once for all; leave the flag out");
    }
    return rank;
  }
  if (given != nullptr) notes.push_back(given->origin + " has no effect with c10d, as in torchrun");
  return is_whole_step ? std::optional(step->task) : std::nullopt;
}

void read_node_slots(const Arguments& arguments, NodeRendezvous& rendezvous) {
  const Given* total = arguments.find("--num-proc");
  if (arguments.has("--nproc-per-node") && arguments.has("--slots-per-host"))
    refuse("--slots-per-host and ", arguments.find("--nproc-per-node")->origin,
           " exclude each other; drop one");
  if (const std::optional<Host> own = read_processes_per_node(arguments)) {
    rendezvous.slots = own->slots;
    rendezvous.counts_gpus = own->gpu_slots != 0;
    rendezvous.needs_gpu = own->needs_gpu;
  } else if (const auto slots = arguments.whole("--slots-per-host", 1, kMaxSlots)) {
    rendezvous.slots = *slots;
  } else if (total != nullptr && lowered(total->value) != "auto" && asks_for_recovery(arguments)) {
    const uint32_t workers =
        parse_whole(total->origin, total->value, 1, kMaxWorkers) + read_spares(arguments);
    rendezvous.slots = std::min(kMaxSlots, (workers + rendezvous.most_nodes - 1) / rendezvous.most_nodes);
    rendezvous.counts_gpus = rendezvous.least_nodes != rendezvous.most_nodes;
  } else {
    // torchrun starts one.
    rendezvous.counts_gpus = total != nullptr || !arguments.has("--nnodes");
  }
}

void check_fits_nodes(const Arguments& arguments, const NodeRendezvous& rendezvous,
                      const std::optional<SlurmStep>& step) {
  const Given* count = arguments.find("--nnodes");
  const std::string cause = count != nullptr ? count->origin : "srun";
  for (const char* key : {"hosts", "--standalone", "--agents", "--ssh-port", "--ssh-identity-file",
                          "--remote-path", "--job-name", "--stdin"}) {
    const Given* given = arguments.find(key);
    if (given == nullptr || (given->origin == "--stdin" && given->value == "none")) continue;
    refuse(given->origin, " does not go with ", cause, ", with which each node starts its own workers; ",
           count != nullptr ? "drop one of them" : "drop it, or call `roundel run` without srun");
  }
  if (!step || step->tasks <= rendezvous.most_nodes) return;
  refuse("srun has started this launcher ", step->tasks, " times for a job of ", rendezvous.most_nodes,
         rendezvous.most_nodes == 1 ? " node" : " nodes",
         "; give srun --ntasks-per-node=1, or call `roundel run` without srun");
}

/// Whether srun has started this very process, and not a shell that may start it in one task only.
bool is_task_itself() { return variable("SLURM_TASK_PID") == concat(::getpid()); }

/// The step, if its other tasks start a launcher too.
std::optional<SlurmStep> step_of_launchers() {
  std::optional<SlurmStep> step = SlurmStep::own();
  if (!step || is_task_itself() || is_masters_launcher()) return step;
  // Then the tasks are the daemons of that launcher.
  if (!variable("OMPI_COMM_WORLD_RANK").empty() || !variable("ROLE_RANK").empty()) return std::nullopt;
  // Steps that start from the shell of `srun --pty bash` inherit the variable, but not the terminal.
  const bool is_interactive =
      !variable("SLURM_PTY_PORT").empty() && Fd(::open("/dev/tty", O_RDONLY | O_CLOEXEC));
  return step->task == 0 && (step->nodes.size() == 1 || is_interactive) ? std::nullopt : step;
}

}  // namespace

std::optional<NodePlace> read_node_place(Arguments& arguments, std::vector<std::string> words, Notes& notes) {
  const std::optional<SlurmStep> step = step_of_launchers();
  NodeRendezvous rendezvous{.launcher = std::move(words)};
  if (const Given* count = arguments.find("--nnodes")) {
    read_node_count(*count, rendezvous);
  } else if (step && !arguments.has("--standalone")) {
    rendezvous.least_nodes = rendezvous.most_nodes = step->nodes.size();
  }
  if (rendezvous.most_nodes == 1) return std::nullopt;
  // The master's launcher reads this line again, as another process, and must come to the same end.
  if (!step) rendezvous.hidden_from_launcher = "SLURM_STEP_NUM_TASKS";
  check_fits_nodes(arguments, rendezvous, step);
  if (step && step->task == 0) step->note_unused_components(notes);
  // As torchrun does, it starts all workers again when a node comes.
  if (rendezvous.least_nodes != rendezvous.most_nodes && !asks_for_recovery(arguments))
    arguments.fall_back("--max-restarts", {"0", "--max-restarts"});
  if (is_sized_like_torchrun(arguments)) fall_back_on_torchrun_grace(arguments);
  read_node_slots(arguments, rendezvous);
  rendezvous.rank = read_node_rank(arguments, rendezvous, step, notes);
  rendezvous.job = arguments.has("--rdzv-id") ? arguments.find("--rdzv-id")->value : "";
  rendezvous.own_host = read_host_name(arguments, "--local-addr");
  const std::optional<bool> is_host = read_rendezvous_settings(arguments, rendezvous, notes);

  const Endpoint master = read_endpoint(arguments, step, notes);
  NodePlace place{.master_host = master.host, .is_slurm_task = step.has_value()};
  if (master.origin.empty() && rendezvous.job.empty()) rendezvous.job = "step " + step.value().id;
  if (!master.origin.empty() && names_loopback(master.host)) {
    if (step && step->nodes.size() > 1) {
      refuse(master.origin, " names ", master.host,
             ", so each node would be its own master; under srun, leave that flag out");
    }
    notes.push_back(
        concat(master.origin, " names ", master.host, ", so only nodes on this machine can join"));
    place.loopback = names_loopback(rendezvous.own_host) ? rendezvous.own_host : master.host;
    rendezvous.own_host = place.loopback;
  }
  rendezvous.master = {join_address(master.host, master.port)};
  const bool goes_by_rank =
      master.origin.empty() || (arguments.has("--node-rank") && is_static_backend(arguments));
  if (is_host.value_or(!goes_by_rank || rendezvous.rank.value_or(step ? step->task : 0) == 0))
    rendezvous.master_address = join_address(place.loopback.empty() ? "::" : master.host, master.port);
  if (!is_host && !master.origin.empty())
    rendezvous.is_named = [host = master.host]() -> bool { return find_local_hosts({{host}}).front(); };
  rendezvous.is_elected = !is_host && !goes_by_rank;
  const bool has_node_each = step && step->tasks == step->nodes.size();
  if (has_node_each && !arguments.has("--node-rank")) rendezvous.names = step->nodes;
  place.node = {.name = step && !step->own_node.empty() ? step->own_node : own_host_name(),
                .rendezvous = std::move(rendezvous)};
  return place;
}

void check_is_only_launcher(const Arguments& arguments, Notes& notes) {
  struct Sign {
    const char* launcher;
    const char* rank;
  };
  constexpr auto kSigns = std::to_array<Sign>({{"mpirun", "OMPI_COMM_WORLD_RANK"},
                                               {"mpirun", "PMI_RANK"},
                                               {"mpirun", "MV2_COMM_WORLD_RANK"},
                                               {"jsrun", "JSM_NAMESPACE_RANK"},
                                               {"torchrun", "ROLE_RANK"}});
  if (is_masters_launcher())
    refuse(kNodeRoleVariable, " is set, but this is no job of several nodes; unset it");
  if (const std::string pods = variable("PET_NNODES"); !pods.empty() && pods != "1" && pods != "1:1" &&
                                                       !arguments.has("--nnodes") &&
                                                       !arguments.has("hosts")) {
    notes.push_back(concat("PET_NNODES is ", one_line(pods),
                           ", but this job has a size of its own, so each node that runs this line trains by "
                           "itself. For one job, add --nnodes $PET_NNODES, or use `roundel pod`"));
  }
  std::string twice;
  const char* sign = "SLURM_STEP_NUM_TASKS";
  if (const std::optional<SlurmStep> step = step_of_launchers()) {
    twice = concat("srun has started this launcher ", step->tasks, " times");
  } else if (variable("ROUNDEL_AGENT").empty()) {
    // Rank 0 may be the only one that starts a launcher.
    for (const auto& [launcher, name] : kSigns) {
      if (const std::string rank = variable(name); is_digits(rank) && rank != "0") {
        twice = concat(launcher, " has started this launcher several times (", name, " is ", rank, ')');
        sign = name;
      }
    }
  }
  if (twice.empty()) {
    const std::string lost = find_lost_launcher();
    const Given* standalone = arguments.find("--standalone");
    if (lost.empty() || lost == "roundel" || (standalone != nullptr && standalone->origin == "--standalone"))
      return;
    return notes.push_back(
        concat(lost,
               " has started this launcher, but a wrapper has cleared its variables, so if "
               "there are several, each runs a job of its own. Make the wrapper pass them on, or "
               "give --nnodes and --master-addr. If each is meant to, add --standalone"));
  }
  if (arguments.has("--standalone") && arguments.find("--standalone")->origin == "--standalone")
    return notes.push_back(twice +
                           "; with --standalone, each runs a job of its own on the GPUs that it sees");
  refuse(twice,
         ", and each would start the whole job; call it once, by itself, or once on each node with "
         "--nnodes. If each is meant to run a job of its own, ",
         arguments.has("hosts") ? concat("unset ", sign) : "add --standalone");
}

}  // namespace roundel::launcher
