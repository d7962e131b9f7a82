#include "agent/gpus/listing.h"

#include <cstdlib>

#include "agent/gpus/nvml.h"
#include "agent/gpus/shared_library.h"
#include "agent/gpus/visible_devices.h"
#include "agent/host/numa.h"
#include "control/build.h"
#include "control/descriptors.h"
#include "proto/agent.pb.h"

namespace roundel::agent {
namespace {

std::optional<std::string> variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? std::nullopt : std::optional<std::string>(value);
}

wire::Inventory find_gpus() {
  wire::Inventory inventory;
  inventory.set_complete(true);
  inventory.set_build_cuda(std::string(cuda_of_build()));
  ask_nvml(inventory);
  const Numa numa;
  for (wire::Gpu& gpu : *inventory.mutable_gpus()) {
    if (const auto node = numa.node_of_device(gpu.pci_address())) gpu.set_numa_node(*node);
  }
  if (!inventory.has_lost_gpu())
    choose_visible({variable("CUDA_VISIBLE_DEVICES"), variable("CUDA_DEVICE_ORDER")}, inventory);
  return inventory;
}

wire::Inventory find_nccl() {
  wire::Inventory inventory;
  wire::Inventory::Nccl& nccl = *inventory.mutable_nccl();
  const std::string named = variable("ROUNDEL_NCCL_LIBRARY").value_or("");
  try {
    const SharedLibrary library(named.empty() ? "libnccl.so.2" : named);
    auto* get_version = library.require<int(int*)>("ncclGetVersion");
    if (Dl_info origin{}; ::dladdr(reinterpret_cast<void*>(get_version), &origin) != 0)
      nccl.set_file(origin.dli_fname);
    if (int version = 0; get_version(&version) == 0) {
      nccl.set_version(version);
    } else {
      nccl.set_error("ncclGetVersion failed");
    }
  } catch (const Failure& failure) {
    nccl.set_error(failure.what());
  }
  return inventory;
}

}  // namespace

int list_gpus(bool with_nccl) {
  // Whatever the libraries print must stay out of the answer.
  const Fd answer = duplicate(STDOUT_FILENO);
  ::dup2(STDERR_FILENO, STDOUT_FILENO);
  const auto send = [&](const wire::Inventory& part) {
    if (const int error = write_all(answer.get(), part.SerializeAsString()))
      throw_errno("list the GPUs", error);
  };
  send(find_gpus());
  if (with_nccl) send(find_nccl());
  return 0;
}

}  // namespace roundel::agent
