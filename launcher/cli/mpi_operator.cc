#include "launcher/cli/mpi_operator.h"

#include <unistd.h>

#include <filesystem>

#include "launcher/agents/connect/route.h"
#include "launcher/cli/elastic_flags.h"
#include "launcher/hosts/hostfile.h"
#include "launcher/text/values.h"

namespace roundel::launcher {
namespace {

/// Empty outside the operator, where a shell's profile may set these for mpirun alone.
std::string operators_hostfile() {
  if (variable("K_MPI_JOB_ROLE") != "launcher" && variable("KUBERNETES_SERVICE_HOST").empty()) return {};
  for (const char* name : {"OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile",
                           "I_MPI_HYDRA_HOST_FILE", "HYDRA_HOST_FILE"}) {
    if (std::string path = variable(name); !path.empty()) return path;
  }
  return {};
}

}  // namespace

bool is_under_mpi_operator() { return !operators_hostfile().empty(); }

void fall_back_on_mpi_operator(Arguments& arguments, Notes& notes) {
  const std::string hostfile = operators_hostfile();
  if (hostfile.empty() || arguments.has("--standalone")) return;
  // It lists the pods that are running, without their slots.
  const std::string script = std::filesystem::path(hostfile).replace_filename("discover_hosts.sh");
  if (asks_for_changing_size(arguments) && ::access(script.c_str(), R_OK) == 0)
    arguments.fall_back("hosts", {"sh " + shell_quote(script), "--host-discovery-script"});
  arguments.fall_back("hosts", {hostfile, "mpi-operator's hostfile"});

  if (arguments.all("hosts").back().origin == "--host-discovery-script") {
    if (arguments.has("--slots-per-host") || lowered(arguments.text("--num-proc")) == "auto") return;
    const uint32_t slots = read_hostfile(hostfile, notes).front().slots;
    arguments.fall_back("--slots-per-host", {concat(slots), "mpi-operator's hostfile"});
  } else if (variable("HOROVOD_START_TIMEOUT").empty()) {
    // Pods wait for nodes and images.
    arguments.fall_back("--start-timeout", {"900", "--start-timeout"});
  }
}

}  // namespace roundel::launcher
