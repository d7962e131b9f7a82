#include "launcher/cli/run_command.h"

#include <cmath>
#include <cstdlib>

#include "launcher/cli/cluster_flags.h"
#include "launcher/cli/config_file.h"
#include "launcher/cli/daemon_flags.h"
#include "launcher/cli/elastic_flags.h"
#include "launcher/cli/horovod_settings.h"
#include "launcher/cli/mpi_operator.h"
#include "launcher/cli/node_flags.h"
#include "launcher/cli/output_flags.h"
#include "launcher/cli/slurm_flags.h"
#include "launcher/cli/torchrun_flags.h"
#include "launcher/cli/torchrun_job.h"
#include "launcher/text/text_file.h"
#include "launcher/text/values.h"

namespace roundel::launcher {
namespace {

constexpr const char* kHorovodVersion = "0.28.1";
// It travels in one message.
constexpr size_t kMaxInputBytes = size_t{48} << 20;
constexpr uint32_t kMaxGraceSeconds = 86400;

std::string help(std::string_view name, const FlagGroups& flags) {
  std::string text = "Starts one copy of a command for each rank, and stops them all when one fails.\n\n";
  for (const char* example :
       {"-np 4 python train.py", "--nproc-per-node 4 train.py",
        "-np 8 -H gpu1:4,gpu2:4 python train.py --epochs 3",
        "--nnodes 2 --nproc-per-node 8 --master-addr gpu1 train.py    # on each node",
        "-np 32 -H 'gpu[01-04]:8' -x NCCL_DEBUG=INFO ./train", "-np 16 --hostfile hosts.txt --dry-run",
        "-np 8 --min-np 4 --host-discovery-script ./hosts.sh ./train"}) {
    text += concat("  ", name, ' ', example, '\n');
  }
  return concat(
      text, "\nUsage: ", name, " [options] COMMAND [ARGUMENT...]\n", describe_flags(flags),
      "\nHorovod's flags for MPI, Gloo, caches, cycle time, hierarchy and autotuning are accepted and "
      "have no\neffect. Nor do torchrun's for polling, start methods and signals.\n");
}

Reply version(Dialect dialect, Notes& notes) {
  if (dialect == Dialect::kRoundel) return {0, kVersionLine};
  notes.push_back(
      concat("this is Roundel " ROUNDEL_VERSION ", which stands in for Horovod ", kHorovodVersion));
  return {0, concat(kHorovodVersion, '\n')};
}

/// Messages leave the value out, as it may be a secret.
void read_variables(const Arguments& arguments, Options& options, Notes& notes) {
  for (const Given& given : arguments.all("-x")) {
    const std::string name = given.value.substr(0, given.value.find('='));
    if (name.empty() || name.find_first_of(kBlanks) != std::string::npos) {
      refuse("-x needs NAME or NAME=VALUE, with no space in the name; repeat -x for each variable");
    }
    if (name != given.value) {
      options.program.exports.push_back(given.value);
    } else if (std::getenv(name.c_str()) != nullptr) {
      options.program.forwarded.push_back(name);
    } else {
      notes.push_back(concat("-x ", one_line(name),
                             " has no effect: that variable is not set; export it, or write -x ",
                             one_line(name), "=VALUE"));
    }
  }
}

std::optional<uint32_t> parse_stdin_rank(const Given& given, uint32_t workers) {
  if (lowered(given.value) == "none") return std::nullopt;
  return parse_whole("--stdin, unless it is 'none',", given.value, 0, workers - 1);
}

void read_torchrun_variables(Arguments& arguments) {
  // Kubeflow sets PET_NNODES for every program, so a job that is sized in Roundel's way must not read them.
  const bool has_own_size = arguments.has("--num-proc") || arguments.has("hosts") ||
                            arguments.has("--min-num-proc") || !variable("SLURM_JOB_NODELIST").empty();
  if (!has_own_size || is_sized_like_torchrun(arguments)) fall_back_on_torchrun_variables(arguments);
}

Options read_size_and_hosts(Arguments& arguments, Notes& notes) {
  if (is_sized_like_torchrun(arguments)) return read_one_node(arguments, notes);
  fall_back_on_mpi_operator(arguments, notes);
  const bool is_for_python = arguments.has(kEntryKey) ||
                             (!arguments.command().empty() && arguments.command().front().ends_with(".py"));
  return read_cluster(arguments, notes, is_for_python ? std::optional(1) : std::nullopt);
}

}  // namespace

FlagGroups run_flags() {
  return {host_flags(),
          {"The job",
           {{"-x", "NAME[=VALUE]", "Give every worker this variable, even one that describes this machine"},
            {"--stdin", "RANK", "The rank that reads standard input, or none (default: 0)"},
            {"--stdin-file", "FILE", "Every worker reads this file from here as its standard input"},
            {"--grace-period", "SECONDS", "Time from the signal that stops a worker to SIGKILL (default: 5)"},
            {"--config-file", "FILE", "Horovod's YAML settings; flags beat them"},
            {"--dry-run", "", "Print who would run where, and start no worker"}}},
          python_flags(),
          output_flags(),
          elastic_flags(),
          connection_flags(),
          {"Outliving the launcher, for an elastic job on standing agents",
           {{"--job-name", "NAME",
             "A launcher takes over the workers of this name (default: from command and directory)"},
            {"--launcher-timeout", "SECONDS", "How long the hosts wait for a launcher (default: 900)"}}},
          horovod_flags(),
          torchrun_flags(),
          {"About Roundel",
           {{"-cb --check-build", "", "List what this build supports, and this machine's GPUs"},
            {"-v --version", "", "Print the version"},
            kHelpFlag}}};
}

void read_config_file(Arguments& arguments, Notes& notes) {
  if (const std::string path = arguments.text("--config-file"); !path.empty())
    apply_config(one_line(path), read_bounded("config file", path, kMaxConfigBytes), arguments, notes);
}

std::vector<std::string> read_job(Arguments& arguments, Dialect dialect, Options& options, Notes& notes) {
  if (const Given* given = arguments.find("--metrics-port"))
    options.metrics_address = parse_address(*given, "127.0.0.1", 0, 1);
  options.program.command = arguments.command();
  options.program.entry = read_entry_point(arguments);
  options.output = read_output(arguments, options.hosts, notes);
  options.result_file = arguments.text("--result-file");
  options.log = read_log_options(arguments);
  if (const Given* given = arguments.find("--stdin")) {
    options.stdin_rank = parse_stdin_rank(*given, most_workers(options));
  }
  if (const std::string path = arguments.text("--stdin-file"); !path.empty()) {
    if (arguments.has("--stdin")) refuse("--stdin and --stdin-file exclude each other; drop one");
    options.program.input = read_bounded("--stdin-file", path, kMaxInputBytes);
    options.stdin_rank.reset();
  }
  if (const Given* given = arguments.find("--grace-period")) {
    const double seconds = parse_real(given->origin, given->value, kMaxGraceSeconds);
    options.program.grace_period = std::chrono::milliseconds(std::llround(seconds * 1000));
  }
  std::vector<std::string> settings = horovod_variables(arguments, notes);
  for (std::string& setting : read_torchrun_settings(arguments, options, notes))
    settings.push_back(std::move(setting));
  options.program.exports = settings;
  read_elastic(arguments, dialect, options, notes);
  read_variables(arguments, options, notes);
  return settings;
}

Request parse_run(std::span<const std::string> words, Dialect dialect, Notes& notes) {
  const FlagGroups flags = run_flags();
  const char* name = dialect == Dialect::kHorovod ? "horovodrun" : "roundel run";
  if (words.empty()) return Reply{kUsageStatus, help(name, flags)};
  Arguments arguments(flags, words);
  if (arguments.has("--help")) return Reply{0, help(name, flags)};
  if (arguments.has("--version")) return version(dialect, notes);
  if (arguments.has("--check-build")) return CheckBuild{};
  if (dialect == Dialect::kHorovod && !arguments.has("--num-proc")) {
    refuse("say how many workers to start, as in: horovodrun -np 2 COMMAND");
  }
  read_config_file(arguments, notes);
  read_torchrun_variables(arguments);
  std::vector<std::string> own_words{"horovodrun"};
  if (dialect == Dialect::kRoundel) own_words = {"roundel", "run"};
  own_words.insert(own_words.end(), words.begin(), words.end());
  std::optional<NodePlace> place = read_node_place(arguments, std::move(own_words), notes);
  check_torchrun_flags(arguments, place.has_value(), notes);
  if (place) check_srun_args_apply(arguments, {}, {});
  if (place) return read_node_job(arguments, dialect, std::move(*place), notes);
  Options options = read_size_and_hosts(arguments, notes);
  options.expects_init = dialect == Dialect::kHorovod;
  const std::vector<std::string> settings = read_job(arguments, dialect, options, notes);
  if (arguments.has("--launcher-timeout") && !options.outlives_launcher())
    notes.emplace_back("--launcher-timeout has no effect unless the job is elastic and uses --agents");

  if (arguments.has("--dry-run") && options.hosts.empty()) {
    refuse("--dry-run runs no discovery script; save what that prints, and give the file to --hostfile");
  }
  if (arguments.has("--dry-run")) return DryRun{std::move(options), settings};
  if (options.program.command.empty()) refuse("there is no command to run; put it after the options");
  return options;
}

}  // namespace roundel::launcher
