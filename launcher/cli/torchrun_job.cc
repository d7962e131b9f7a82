#include "launcher/cli/torchrun_job.h"

#include <algorithm>

#include "control/affinity.h"
#include "launcher/cli/cluster_flags.h"
#include "launcher/cli/daemon_flags.h"
#include "launcher/cli/torchrun_flags.h"
#include "launcher/hosts/slurm.h"
#include "launcher/text/values.h"

namespace roundel::launcher {
namespace {

constexpr const char* kTorchrunGraceSeconds = "30";
constexpr uint32_t kTorchrunPort = 29500;

void check_is_one_node(const Arguments& arguments, Notes& notes) {
  const Given* nodes = arguments.find("--nnodes");
  for (const char* flag : {"--nproc-per-node", "--standalone", "--nnodes"}) {
    if (!arguments.has(flag) || !arguments.has("hosts")) continue;
    refuse(arguments.find(flag)->origin, " is for this machine alone; with ", arguments.find("hosts")->origin,
           ", drop it and give each host its slots, as in gpu1:8");
  }
  if (const size_t allocated = read_allocation().size();
      allocated > 1 && nodes == nullptr && !arguments.has("--standalone")) {
    notes.push_back(concat("--nproc-per-node uses only this one of the Slurm job's ", allocated,
                           " nodes; leave it out to use all, or add --standalone if that is meant"));
  }
}

uint32_t count_usable_cores() { return std::clamp<size_t>(allowed_cores().size(), 1, kMaxSlots); }

/// 0 leaves the choice to the agent.
uint32_t read_master_port(const Arguments& arguments, Notes& notes) {
  const std::optional<uint32_t> port = arguments.whole("--master-port", 0, kMaxPort);
  const Given* endpoint = arguments.find("--rdzv-endpoint");
  if (endpoint == nullptr || endpoint->value.empty()) return port.value_or(0);
  const std::string address = parse_address(*endpoint, "localhost", kTorchrunPort, 0);
  const size_t colon = address.rfind(':');
  const std::string host = address.substr(0, colon);
  if (!is_local(host) && host != "[::1]") {
    notes.push_back(
        concat("the host in ", endpoint->origin,
               " has no effect: this launcher starts the whole job, and rank 0 serves the store"));
  }
  if (port) {
    notes.push_back(concat(arguments.find("--master-port")->origin, " has no effect: ", endpoint->origin,
                           " gives the port"));
  }
  return parse_whole(endpoint->origin, address.substr(colon + 1), 0, kMaxPort);
}

}  // namespace

bool is_sized_like_torchrun(const Arguments& arguments) {
  return arguments.has("--nproc-per-node") || arguments.has("--standalone") || arguments.has("--nnodes");
}

void fall_back_on_torchrun_grace(Arguments& arguments) {
  arguments.fall_back("--grace-period", {kTorchrunGraceSeconds, "--grace-period"});
}

std::optional<Host> read_processes_per_node(const Arguments& arguments) {
  const Given* given = arguments.find("--nproc-per-node");
  if (given == nullptr) return std::nullopt;
  const std::string size = lowered(arguments.text("--nproc-per-node"));
  if (const Given* other = arguments.find("--num-proc"))
    refuse(other->origin, " and ", given->origin, " exclude each other; drop one");
  if (size == "gpu") return Host{.slots = 1, .gpu_slots = kMaxSlots, .needs_gpu = true};
  if (size == "auto") return Host{.slots = count_usable_cores(), .gpu_slots = kMaxSlots};
  if (size == "cpu") return Host{.slots = count_usable_cores()};
  return Host{.slots = parse_whole(given->origin + ", unless it is gpu, cpu or auto,", size, 1, kMaxSlots)};
}

std::string read_host_name(const Arguments& arguments, std::string_view key) {
  std::string address = arguments.text(key);
  if (address.starts_with('[') && address.ends_with(']')) address = address.substr(1, address.size() - 2);
  if (!is_made_of_alphanumerics(address, "_.-:%") || std::ranges::count(address, ':') == 1) {
    refuse(arguments.find(key)->origin, " must be a host's name or address, not ", in_quotes(address),
           key == "--master-addr" ? "; the port goes in --master-port" : "");
  }
  return address;
}

Options read_one_node(Arguments& arguments, Notes& notes) {
  check_is_one_node(arguments, notes);
  const std::optional<Host> own = read_processes_per_node(arguments);
  if (own) {
    arguments.fall_back("--num-proc", {own->gpu_slots != 0 ? "auto" : concat(own->slots),
                                       arguments.find("--nproc-per-node")->origin});
  }
  arguments.fall_back("--standalone", {"1", "--nnodes"});
  fall_back_on_torchrun_grace(arguments);
  Options options = read_cluster(arguments, notes, 1);
  if (own && own->gpu_slots != 0) {
    options.workers.one_per_gpu = false;  // It would warn of a machine that has none.
    options.hosts.front().needs_gpu = own->needs_gpu;
    options.hosts.front().slots = own->slots;
  }
  return options;
}

EntryPoint read_entry_point(const Arguments& arguments) {
  const std::string entry = arguments.text(kEntryKey);
  if (entry == "module") return EntryPoint::kModule;
  if (entry == "program") return EntryPoint::kProgram;
  const bool is_script = !arguments.command().empty() && arguments.command().front().ends_with(".py");
  return entry == "script" || (is_script && is_sized_like_torchrun(arguments)) ? EntryPoint::kScript
                                                                               : EntryPoint::kDetect;
}

std::vector<std::string> read_torchrun_settings(const Arguments& arguments, Options& options, Notes& notes) {
  // Nodes meet at the master's address and port, so the workers need another port.
  const bool on_nodes = options.connect.runs_on_nodes();
  if (!on_nodes && arguments.whole("--node-rank", 0, kMaxHosts).value_or(0) != 0) {
    const Given& given = *arguments.find("--node-rank");
    refuse(given.origin, " is ", in_quotes(given.value), ", but the job has one node; add --nnodes N");
  }
  const auto has_macro = [](const std::string& word) {
    return word.find("${local_rank}") != std::string::npos;
  };
  if (is_sized_like_torchrun(arguments) && std::ranges::any_of(arguments.command(), has_macro))
    notes.emplace_back(
        "${local_rank} in the command is not replaced as by torchrun; read LOCAL_RANK instead");
  if (const Given* given = arguments.find("--numa-binding")) {
    if (given->value != "node") {
      refuse(given->origin, " must be node, not ", in_quotes(given->value),
             "; for another binding, use --bind-to none and put numactl in the command");
    }
    if (!options.program.bind) refuse(given->origin, " and --bind-to none exclude each other; drop one");
  }
  const uint32_t port = on_nodes ? 0 : read_master_port(arguments, notes);
  options.program.network.master_port = port;

  std::vector<std::string> variables;
  const auto set = [&](const char* name, const std::string& value) {
    if (!value.empty()) variables.push_back(concat(name, '=', value));
  };
  set("MASTER_ADDR", on_nodes ? "" : read_host_name(arguments, "--master-addr"));
  set("MASTER_PORT", port == 0 ? "" : concat(port));
  set("ROLE_NAME", arguments.text("--role"));
  set("TORCHELASTIC_RUN_ID", arguments.text("--rdzv-id"));
  return variables;
}

}  // namespace roundel::launcher
