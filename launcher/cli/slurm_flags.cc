#include "launcher/cli/slurm_flags.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "launcher/hosts/slurm_gpus.h"
#include "launcher/text/values.h"

namespace roundel::launcher {
namespace {

struct ReservedFlags {
  std::string_view names;
  const char* why;
};

constexpr ReservedFlags kReservedForStep[] = {
    {"--nodes --nodelist --nodefile --exclude --relative --het-group --jobid --no-allocate --ntasks "
     "--ntasks-per-core --ntasks-per-gpu --ntasks-per-node --ntasks-per-socket --tasks-per-node --exclusive",
     "each step is one task on one node, beside any other steps; choose the workers with -np or -H"},
    {"--gres --gpus --gpus-per-node --gpus-per-socket --gpus-per-task --tres-per-task",
     "each step gets the job's GPUs on its node; give that flag to sbatch or salloc"},
    {"--exact --gpu-bind --tres-bind",
     "all of a node's workers share its step, which needs all its resources"},
    {"--input --output --error --label --pty",
     "a step's streams connect its agent to the launcher; --output-filename saves the workers' output"},
    {"--multi-prog --bcast --test-only --help --usage --version", "srun would not start the agent"}};

std::vector<Given> given_srun_args(const Arguments& arguments) {
  const std::span<const Given> flags = arguments.all(kSrunArgsFlag.setting());
  const std::string inherited = variable(kSrunArgsVariable);
  if (flags.empty() && !trim(inherited).empty()) return {{inherited, kSrunArgsVariable}};
  return {flags.begin(), flags.end()};
}

/// Quotes keep blanks within a word. Nothing is expanded.
std::vector<std::string> split_quoted_words(const Given& given) {
  std::vector<std::string> words;
  bool in_word = false;
  char quote = 0;
  for (const char letter : given.value) {
    if (quote == 0 && kBlanks.find(letter) != std::string_view::npos) {
      in_word = false;
      continue;
    }
    if (!std::exchange(in_word, true)) words.emplace_back();
    if (quote == 0 ? letter == '\'' || letter == '"' : letter == quote) {
      quote = quote == 0 ? letter : '\0';
    } else {
      words.back() += letter;
    }
  }
  if (quote != 0) refuse(given.origin, " has a ", quote, " that is not closed");
  return words;
}

void check_srun_word(const std::string& origin, const std::string& word) {
  const std::string name = word.substr(0, word.find('='));
  // srun would take a lone value for the command, and only it knows which flags have values.
  if (!name.starts_with("--") || name.size() == 2) {
    refuse(origin, ": ", in_quotes(word), " is no long flag; write each as --NAME or --NAME=VALUE");
  }
  for (const auto& [names, why] : kReservedForStep) {
    // srun takes abbreviations.
    const auto is_meant = [&](std::string_view reserved) { return reserved.starts_with(name); };
    if (std::ranges::any_of(fields_of(names, ' '), is_meant))
      refuse(origin, " cannot have ", one_line(name), ": ", why);
  }
}

std::vector<std::string> read_srun_args(const Arguments& arguments) {
  std::vector<std::string> words;
  for (const Given& given : given_srun_args(arguments)) {
    for (std::string& word : split_quoted_words(given)) {
      check_srun_word(given.origin, word);
      words.push_back(std::move(word));
    }
  }
  return words;
}

/// As in a sweep, and not at the shell of `srun --pty` or salloc.
bool is_in_unattended_step() {
  return !variable("SLURM_STEP_NODELIST").empty() &&
         (variable("SLURM_PTY_PORT").empty() || variable("SLURM_TASK_PID") == concat(::getpid()));
}

/// As srun describes a heterogeneous job to a step that spans it.
std::vector<std::string> describe_all_components(const std::vector<SlurmNode>& allocation) {
  std::vector<Host> hosts;
  hosts.reserve(allocation.size());
  for (const SlurmNode& node : allocation) hosts.push_back({node.name});
  const std::string list = format_node_list(hosts);
  return {"SLURM_JOB_NODELIST=" + list, "SLURM_NODELIST=" + list,
          concat("SLURM_JOB_NUM_NODES=", hosts.size())};
}

}  // namespace

SlurmOptions plan_steps(const Arguments& arguments, std::vector<SlurmNode>& allocation,
                        std::chrono::seconds timeout, Notes& notes) {
  SlurmOptions slurm{.user_flags = read_srun_args(arguments), .stands_in_for_srun = !allocation.empty()};
  if (allocation.empty()) return slurm;
  const bool knows_gpus = ask_for_gpus(allocation, timeout, notes);
  if (is_only_this_node(allocation) && slurm.user_flags.empty()) {
    slurm.local_node = allocation[0].name;
    // The workers have only what this process's step has.
    if (const std::string gpus = variable("SLURM_GPUS_ON_NODE"); is_digits(gpus))
      allocation[0].gpus =
          std::min(allocation[0].gpus, parse_whole("SLURM_GPUS_ON_NODE", gpus, 0, kMaxSlots));
    return slurm;
  }
  if (allocation.size() > 1 && is_in_unattended_step() && !arguments.has("hosts")) {
    notes.push_back(concat("srun has started this launcher on one node, but it uses all ", allocation.size(),
                           " of the Slurm job; to keep to this step's resources, add --standalone"));
  }
  if (const std::string request = find_uninheritable_request(); !knows_gpus && !request.empty()) {
    refuse("the job has ", one_line(request), ", and only scontrol can tell which node has how many GPUs; ",
           "make it work in this PATH, or ask with --gpus-per-node or --gres");
  }
  for (const SlurmNode& node : allocation) {
    const auto [step, is_new] = slurm.steps.try_emplace(node.name, node.gpu_flags);
    if (!is_new) {
      refuse("two components of this heterogeneous job share the node ", node.name,
             ", where no step can have the resources of both; submit them with --exclusive");
    }
    if (node.component) step->second.push_back(concat("--het-group=", *node.component));
  }
  if (allocation[0].component) slurm.job_variables = describe_all_components(allocation);
  return slurm;
}

void check_srun_args_apply(const Arguments& arguments, const std::vector<Host>& hosts,
                           const ConnectOptions& connect) {
  if (read_srun_args(arguments).empty()) return;
  const std::string origin = given_srun_args(arguments).back().origin;
  const char* fix = origin == kSrunArgsVariable ? "unset it" : "leave it out";
  if (connect.daemons || connect.slurm.steps.empty()) {
    refuse(origin, " can have no effect, since this launcher starts no step of a Slurm job; ", fix,
           ", or call `roundel run` once in an allocation, without srun, --agents or torchrun's flags");
  }
  for (const Host& host : hosts) {
    if (!connect.slurm.steps.contains(host.name)) {
      refuse(origin, " can have no effect on ", host.name, ", which is no node of this Slurm job; ", fix,
             ", or name the hosts as Slurm does");
    }
  }
}

}  // namespace roundel::launcher
