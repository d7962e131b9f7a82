#include "control/build.h"
#include "control/own_executable.h"
#include "launcher/agents/inventories.h"
#include "launcher/cli/subcommands.h"
#include "launcher/doctor/gpu_description.h"

namespace roundel::launcher {
namespace {

// Horovod's layout, which scripts search for lines like "[X] NCCL".
constexpr const char* kBeforeNccl = R"(
Available Controllers:
    [ ] MPI
    [ ] Gloo
    [X] Roundel

Available Tensor Operations:
    [)";
constexpr const char* kAfterNccl = R"(] NCCL
    [ ] DDL
    [ ] CCL
    [ ] MPI
    [ ] Gloo
    [X] Shared memory
    [X] TCP
)";

std::string describe_machine(const wire::Inventory& inventory) {
  const std::string& file = inventory.nccl().file();
  const bool is_known = inventory.fault().empty();
  std::string text = align(
      {{"    Build:", describe_build(inventory)},
       {"    Driver:", is_known ? describe_driver(inventory) : inventory.fault() + "; check nvidia-smi"},
       {"    NCCL library:", describe_nccl(inventory) + (file.empty() ? "" : " in " + file)},
       {"    Visible GPUs:", is_known ? concat(inventory.visible_size()) : "-"}});
  std::vector<Row> rows = gpu_rows(inventory);
  if (!rows.empty()) {
    rows.insert(rows.begin(), gpu_heading());
    for (Row& row : rows) row.front().insert(0, "    ");
    text += '\n' + align(rows);
  }
  const std::vector<std::string> notices = gpu_notices("this machine", inventory);
  if (!notices.empty()) text += '\n';
  for (const std::string& notice : notices) text += concat("NOTICE: ", notice, '\n');
  return text;
}

}  // namespace

std::string report_build() {
  std::string frameworks = "Roundel v" ROUNDEL_VERSION ":\n\nAvailable Frameworks:\n";
  for (const char* name : {"TensorFlow", "PyTorch", "MXNet"}) {
    frameworks += concat("    [", own_site_packages().empty() ? ' ' : 'X', "] ", name, '\n');
  }
  return concat(
      frameworks, kBeforeNccl, cuda_of_build().empty() ? ' ' : 'X', kAfterNccl, "\nGPU Support:\n",
      describe_machine(take_inventories({{"localhost", 1}}, {}, {}, Commands::Purpose::kListing).front()));
}

}  // namespace roundel::launcher
