#include "launcher/cli/torchrun_flags.h"

#include <array>
#include <cctype>

#include "launcher/text/values.h"

namespace roundel::launcher {
namespace {

struct TorchrunFlag {
  Flag flag;
  std::string_view moot = {};     ///< Why it has no effect, if so.
  std::string_view instead = {};  ///< What to do, if it is refused.
};

constexpr std::string_view kOwnRendezvous =
    "one launcher starts all workers, so there is no rendezvous to set up";
constexpr std::string_view kUseGrep = "write the files with --log-dir, and filter them with grep";

// clang-format off
constexpr auto kTorchrunFlags = std::to_array<TorchrunFlag>({
    {{"--nproc-per-node", "N|gpu|cpu|auto",
      "So many workers on this machine: or one per GPU, per core, or per GPU if there is any and else per core"}},
    {{"--standalone", "", "Run on this machine alone, also in a Slurm job"}},
    {{"--nnodes", "N|MIN:MAX", "So many nodes run this line, and form one job with no SSH"}},
    {{"--node-rank", "R", "This node's place among them; 0 is the master (default: by their names)"}},
    {{"--master-addr", "ADDRESS", "The node at which they meet. With one node, the workers' MASTER_ADDR"}},
    {{"--master-port", "PORT", "Its port (default: 29500). With one node, the workers' MASTER_PORT"}},
    {{"--rdzv-endpoint", "HOST:PORT", "Both of those"}},
    {{"--rdzv-id", "ID", "The job's name among its nodes, and TORCHELASTIC_RUN_ID (default: a random number)"}},
    {{"--role", "NAME", "The workers' ROLE_NAME"}},
    {{"--log-dir", "DIR", "As --output-filename", "--output-filename"}},
    {{"--local-ranks-filter", "LIST", "Show only these local ranks, like 0,3; the files get all"}},
    {{"-r --redirects", "STREAMS",
      "Send to the files only: 1 is stdout, 2 stderr and 3 both; or by local rank, like 0:1,1:3"}},
    {{"-t --tee", "STREAMS", "Show these although they are redirected"}},
    {{"--log-line-prefix-template", "TEXT",
      "The tag, with any of ${rank}, ${local_rank}, ${role_name} and ${hostname}", kTagsKey}},
    {{"--shutdown-timeout", "SECONDS", "As --grace-period", "--grace-period"}},
    {{"--numa-binding", "node"}},

    {{"--rdzv-backend", "static|c10d", "With c10d, --node-rank does not count"}, kOwnRendezvous},
    {{"--rdzv-conf", "KEY=VALUE,...", "Any of join_timeout, last_call_timeout and is_host"}, kOwnRendezvous},
    {{"--local-addr", "ADDRESS", "Where the master dials this node (default: where it calls from)"}, kOwnRendezvous},
    {{"--exit-barrier-timeout", "SECONDS"}, "the launcher waits for every worker"},
    {{"--monitor-interval", "SECONDS"}, "a worker's exit is noticed at once, with no polling"},
    {{"--start-method", "spawn|fork|forkserver"}, "each worker is a new process"},
    {{"--signals-to-handle", "LIST"},
     "SIGTERM, SIGINT, SIGHUP and SIGQUIT always stop the job, and SIGUSR1 and SIGUSR2 are passed on"},

    {.flag = {"--virtual-local-rank"},
     .instead = "have the script choose its GPU with torch.cuda.set_device(int(os.environ['LOCAL_RANK']))"},
    {.flag = {"--logs-specs", "NAME"}, .instead = "use --log-dir, since the launcher loads no Python plug-in"},
    {.flag = {"--event-log-handler", "NAME"}, .instead = "use --result-file or --metrics-port"},
    {.flag = {"--duplicate-stdout-filters", "LIST"}, .instead = kUseGrep},
    {.flag = {"--duplicate-stderr-filters", "LIST"}, .instead = kUseGrep},
    {.flag = {"--print-completion", "SHELL"}, .instead = "run `roundel completion bash`, or zsh or fish"},
});
// clang-format on

/// PET_LOG_DIR for --log-dir.
void fall_back_on_pet(Arguments& arguments, const Flag& flag) {
  std::string name = "PET";
  for (const char letter : flag.last_name().substr(1))
    name += letter == '-' ? '_' : static_cast<char>(std::toupper(letter));
  const std::string value = variable(name.c_str());
  if (value.empty() || (flag.value.empty() && !parse_truth(name, value))) return;
  arguments.fall_back(flag.setting(), {flag.value.empty() ? std::string(flag.constant) : value, name});
}

}  // namespace

FlagGroup python_flags() {
  return {
      "Python, which runs a command that ends in .py unless that is a program with a #! line",
      {newer({"-m --module", "", "The command is a Python module", kEntryKey, "module"}),
       newer({"--run-path", "", "The command is a Python script, whatever its name", kEntryKey, "script"}),
       newer({"--no-python", "", "The command is a program, whatever its name", kEntryKey, "program"})}};
}

FlagGroup torchrun_flags() {
  FlagGroup group{"From torchrun, also with _ for -", {}};
  for (const TorchrunFlag& each : kTorchrunFlags) group.flags.push_back(newer(each.flag));
  return group;
}

void fall_back_on_torchrun_variables(Arguments& arguments) {
  for (const Flag& flag : python_flags().flags) fall_back_on_pet(arguments, flag);
  for (const TorchrunFlag& each : kTorchrunFlags) {
    if (each.flag.names != "--nproc-per-node" || !arguments.has("--num-proc"))
      fall_back_on_pet(arguments, each.flag);
  }
  fall_back_on_pet(arguments, {"--max-restarts", "N"});
  arguments.fall_back_on_variable(kTagsKey, "TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE");
  arguments.fall_back_on_variable("--grace-period", "TORCH_ELASTIC_SHUTDOWN_TIMEOUT");
}

void check_torchrun_flags(const Arguments& arguments, bool has_several_nodes, Notes& notes) {
  for (const auto& [flag, moot, instead] : kTorchrunFlags) {
    const Given* given = arguments.find(flag.setting());
    if (given == nullptr) continue;
    if (!instead.empty()) refuse("torchrun's ", given->origin, " is not supported; ", instead);
    if (moot == kOwnRendezvous && has_several_nodes) continue;
    if (!moot.empty()) notes.push_back(concat(given->origin, " has no effect: ", moot));
  }
}

}  // namespace roundel::launcher
