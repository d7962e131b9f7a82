#include "runtime/adoption/origin.h"

#include <unistd.h>

#include <algorithm>

#include "common/ancestors.h"
#include "common/failure.h"
#include "runtime/adoption/broadcast.h"
#include "runtime/support/environment.h"

namespace roundel::runtime {
namespace {

using VariableNames = std::initializer_list<const char*>;

bool are_all_set(VariableNames names) {
  return std::ranges::none_of(names, [](const char* name) { return variable(name).empty(); });
}

std::string values_of(VariableNames names) {
  std::string values;
  for (const char* name : names) values += variable(name) + '\n';
  return values;
}

/// A worker's child inherits its variables, and would take its rank if it were the first to call init.
void refuse_child_of_worker(const char* rank) {
  const std::string same_rank = concat('\0', rank, '=', variable(rank), '\0');
  for (const pid_t ancestor : ancestors_of(::getpid())) {
    if (('\0' + process_file(ancestor, "environ")).find(same_rank) == std::string::npos) continue;
    if (!has_loaded_libroundel(ancestor)) continue;
    refuse("process ", ancestor, ", which has started this one, has loaded Roundel, and so is rank ",
           variable(rank),
           " itself. If this one is meant to run on its own, set ROUNDEL_ALONE=1; if it is the worker, keep "
           "Roundel's import out of that process");
  }
}

/// From the variables for the rank, the size and the local rank.
std::optional<Origin> read_place(const char* launcher, const char* rank, const char* size,
                                 const char* local_rank, uint64_t local_size) {
  if (!are_all_set({rank, size, local_rank}) || local_size == 0) return std::nullopt;
  const auto read = [](const char* name) {
    return static_cast<uint32_t>(std::min<uint64_t>(number_variable(name, 0), INT32_MAX));
  };
  Origin origin{launcher, {}, read(rank), read(size), read(local_rank), static_cast<uint32_t>(local_size)};
  if (origin.size < 2) return std::nullopt;
  if (origin.rank >= origin.size || origin.local_rank >= local_size || local_size > origin.size) {
    refuse(rank, ", ", size, " and ", local_rank, " make this process rank ", origin.rank, " of ",
           origin.size, ", and local rank ", origin.local_rank, " of ", local_size, "; leave them as ",
           launcher, " has set them");
  }
  refuse_child_of_worker(rank);
  return origin;
}

std::optional<Origin> from_torchrun() {
  auto origin =
      read_place("torchrun", "RANK", "WORLD_SIZE", "LOCAL_RANK", number_variable("LOCAL_WORLD_SIZE", 0));
  if (!origin) return origin;
  origin->identity = values_of(
      {"MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "GROUP_RANK"});
  return origin;
}

std::optional<Origin> from_open_mpi() {
  auto origin = read_place("mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                           "OMPI_COMM_WORLD_LOCAL_RANK", number_variable("OMPI_COMM_WORLD_LOCAL_SIZE", 0));
  if (!origin || !are_all_set({"PMIX_NAMESPACE"})) return std::nullopt;
  origin->identity = values_of({"PMIX_NAMESPACE", "PMIX_SERVER_URI", "PMIX_SERVER_URI2"});
  if (origin->local_size < origin->size && has_pmix()) origin->broadcast = broadcast_by_pmix;
  return origin;
}

// Asking the launcher would use up PMI, which serves one program of each rank.
std::string identify_hydra_job() {
  for (const pid_t ancestor : ancestors_of(::getpid())) {
    if (process_file(ancestor, "comm") == "hydra_pmi_proxy\n") return concat(pid_namespace(), '/', ancestor);
  }
  return job_name_by_pmi();
}

std::optional<Origin> from_hydra() {
  if (are_all_set({"PMI_PORT"})) {
    refuse(
        "with -pmi-port, mpirun does not tell its processes their ranks; leave that flag out. If each is "
        "meant to run on its own, set ROUNDEL_ALONE=1");
  }
  auto origin =
      read_place("mpirun", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", number_variable("MPI_LOCALNRANKS", 0));
  if (!origin || !are_all_set({"PMI_FD"})) return std::nullopt;
  origin->identity = identify_hydra_job();
  if (origin->local_size < origin->size) origin->broadcast = broadcast_by_pmi;
  return origin;
}

// Slurm's own PMI is not used, since it lets a task begin only once, which an MPI library must be left to do.
std::optional<Origin> from_slurm() {
  const std::string local_ranks = variable("SLURM_GTIDS");
  auto origin = read_place("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID",
                           local_ranks.empty() ? 0 : std::ranges::count(local_ranks, ',') + 1);
  if (!origin) return origin;
  origin->identity = values_of({"SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_NODEID"});
  if (origin->local_size < origin->size && has_pmix()) origin->broadcast = broadcast_by_pmix;
  return origin;
}

}  // namespace

std::optional<Origin> find_origin() {
  // `roundel run` sets torchrun's variables too, so they would make a second job of workers that have one.
  if (are_all_set({"HOROVOD_SIZE", "HOROVOD_HOSTNAME"})) return std::nullopt;
  if (are_all_set({"TORCHELASTIC_RUN_ID"})) return from_torchrun();
  if (are_all_set({"OMPI_COMM_WORLD_SIZE"})) return from_open_mpi();
  if (are_all_set({"MPI_LOCALNRANKS"})) return from_hydra();
  return from_slurm();
}

}  // namespace roundel::runtime
