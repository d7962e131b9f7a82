#include "launcher/cli/cluster_flags.h"
#include "launcher/cli/mpi_operator.h"
#include "launcher/cli/subcommands.h"

namespace roundel::launcher {
namespace {

constexpr std::string_view kIntroduction =
    R"(Checks what a job needs of its hosts: the login, Roundel's version, the working directory, the
command, the GPUs, and the links between neighbours in the ring. The command is not run.

  roundel doctor -H gpu1,gpu2
  roundel doctor --hostfile hosts.txt --port-range 20000-20019 python train.py

Usage: roundel doctor [options] [COMMAND [ARGUMENT...]]
)";

constexpr std::string_view kRemarks =
    "\nThe status is 0 if all is well, 1 if a fault was found, and 2 for bad options.\n";

}  // namespace

FlagGroups doctor_flags() { return {host_flags(), connection_flags(), {"Help", {kHelpFlag}}}; }

Request parse_doctor(std::span<const std::string> words, Notes& notes) {
  const FlagGroups flags = doctor_flags();
  Arguments arguments(flags, words);
  if (arguments.has("--help")) return Reply{0, concat(kIntroduction, describe_flags(flags), kRemarks)};
  fall_back_on_mpi_operator(arguments, notes);
  Options job = read_cluster(arguments, notes, 1);
  job.program.command = arguments.command();
  return DoctorOptions{job.hosts, job.workers, job.program, job.connect};
}

}  // namespace roundel::launcher
