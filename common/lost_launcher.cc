#include "common/lost_launcher.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>

#include "common/ancestors.h"
#include "common/concat.h"

namespace roundel {
namespace {

struct Spawner {
  std::string_view process;  ///< Its name in /proc.
  const char* size_variable;
  const char* launcher;
};

constexpr std::array<Spawner, 9> kSpawners{{{"roundel-agent", "HOROVOD_SIZE", "roundel"},
                                            {"mpirun", "OMPI_COMM_WORLD_SIZE", "mpirun"},
                                            {"mpiexec", "OMPI_COMM_WORLD_SIZE", "mpirun"},
                                            {"orte", "OMPI_COMM_WORLD_SIZE", "mpirun"},
                                            {"prte", "OMPI_COMM_WORLD_SIZE", "mpirun"},
                                            {"hydra_pmi_proxy", "PMI_SIZE", "mpirun"},
                                            {"slurmstepd", "SLURM_STEP_NUM_TASKS", "srun"},
                                            {"torchrun", "WORLD_SIZE", "torchrun"},
                                            {"pt_elastic", "WORLD_SIZE", "torchrun"}}};

/// A batch script and salloc's shell are Slurm's children too.
bool is_slurm_script(pid_t spawner) {
  const std::string title = process_file(spawner, "cmdline");
  return std::ranges::any_of(std::initializer_list<const char*>{".batch", ".interactive", ".extern"},
                             [&](const char* step) { return title.find(step) != std::string::npos; });
}

/// Only then has libroundel this thread.
bool is_member_of_job(pid_t process) {
  std::error_code error;
  for (std::filesystem::directory_iterator thread(concat("/proc/", process, "/task"), error), end;
       !error && thread != end; thread.increment(error)) {
    if (process_file(process, concat("task/", thread->path().filename().native(), "/comm")) ==
        "roundel-agent\n")
      return true;
  }
  return false;
}

}  // namespace

std::string find_lost_launcher() {
  pid_t child = ::getpid();
  for (const pid_t ancestor : ancestors_of(child)) {
    const std::string name = process_file(ancestor, "comm");
    const auto* spawner =
        std::ranges::find_if(kSpawners, [&](const Spawner& each) { return name.starts_with(each.process); });
    if (spawner == kSpawners.end()) {
      if (is_member_of_job(ancestor)) return {};
      child = ancestor;
      continue;
    }
    const std::string only_one = concat('\0', spawner->size_variable, "=1", '\0');
    const bool is_only_one = ('\0' + process_file(child, "environ")).find(only_one) != std::string::npos;
    if (std::getenv(spawner->size_variable) != nullptr || is_only_one) return {};
    return spawner->process == "slurmstepd" && is_slurm_script(ancestor) ? "" : spawner->launcher;
  }
  return {};
}

}  // namespace roundel
