#include <stdexcept>

#include "launcher/cli/cluster_flags.h"
#include "launcher/cli/mpi_operator.h"
#include "launcher/cli/subcommands.h"
#include "tools/bench/options.h"

namespace roundel::launcher {
namespace {

constexpr uint32_t kLocalWorkers = 2;

constexpr std::string_view kExamples = R"(
  roundel bench                    # two workers on this machine
  roundel bench -H gpu1:4,gpu2:4 --operation allgather,alltoall --min-bytes 1M
  roundel bench -np 4 --type bfloat16 --reduction all --in-place --shared-buffers

Usage: roundel bench [options]
)";

/// Checked here, so that a mistake is reported once and not by every rank.
std::vector<std::string> worker_command(const Arguments& arguments, uint32_t ranks) {
  std::vector<std::string> words{"roundel-bench"};
  for (const bench::Option& option : bench::kOptions) {
    if (const Given* given = arguments.find(option.name))
      words.push_back(option.value.empty() ? concat(option.name) : concat(option.name, '=', given->value));
  }
  try {
    bench::check_arguments(std::span(words).subspan(1), ranks);
  } catch (const std::invalid_argument& error) {
    refuse(error.what());
  }
  return words;
}

}  // namespace

FlagGroups bench_flags() {
  FlagGroup benchmark{"The benchmark", {}};
  for (const auto& [name, value, help] : bench::kOptions) benchmark.flags.push_back({name, value, help});
  return {benchmark, host_flags(), connection_flags(), {"Help", {kHelpFlag}}};
}

Request parse_bench(std::span<const std::string> words, Notes& notes) {
  const FlagGroups flags = bench_flags();
  Arguments arguments(flags, words);
  if (arguments.has("--help"))
    return Reply{0, concat(bench::kPurpose, kExamples, describe_flags(flags), bench::kRemarks)};
  fall_back_on_mpi_operator(arguments, notes);
  Options options = read_cluster(arguments, notes, kLocalWorkers);
  arguments.refuse_command("bench");
  options.program.command = worker_command(arguments, most_workers(options));
  options.program.bundled = true;
  options.output.tag_stdout = false;
  options.stdin_rank = std::nullopt;
  return options;
}

}  // namespace roundel::launcher
