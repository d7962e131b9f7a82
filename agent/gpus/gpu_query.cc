#include "agent/gpus/gpu_query.h"

#include "agent/gpus/nvml.h"
#include "agent/host/numa.h"
#include "agent/process/command.h"
#include "common/failure.h"
#include "control/build.h"
#include "control/descriptors.h"
#include "control/own_executable.h"
#include "control/protocol.h"

namespace roundel::agent {

bool GpuQuery::is_needed(const wire::Setup& setup) {
  if (setup.full_inventory()) return true;
  return (setup.inventory_only() || (setup.bind() && Numa().has_several_nodes())) && may_find_gpus(setup);
}

bool GpuQuery::may_find_gpus(const wire::Setup& setup) {
  const Variables variables = job_variables(setup);
  const auto visible = variables.find("CUDA_VISIBLE_DEVICES");
  if (visible != variables.end() && visible->second.empty()) return false;
  const auto path = variables.find("LD_LIBRARY_PATH");
  return may_have_nvml(path == variables.end() ? "" : path->second);
}

GpuQuery::GpuQuery(EventLoop& loop, const wire::Setup& setup, OnDone on_done)
    : with_nccl_(setup.full_inventory()),
      on_done_(std::move(on_done)),
      answer_(make_memory_file("", "make a file for the list of GPUs")),
      deadline_(loop) {
  const Fd null = open_null();
  Spawn spawn = spawn_like_worker(setup);
  spawn.program = own_executable();
  spawn.arguments = {"roundel", "agent", with_nccl_ ? kListGpusAndNccl : kListGpus};
  spawn.input = spawn.error = null.get();
  spawn.output = answer_.get();
  child_.emplace(loop, spawn,
                 [this](Exit exit) { conclude(concat("ended its process, which ", exit.describe())); });
  deadline_.start(Duration(setup.inventory_ms()), [this, seconds = setup.inventory_ms() / 1000.0] {
    child_->abandon();
    conclude(concat("did not answer within ", seconds, " s, which is half of --start-timeout"));
  });
}

GpuQuery::~GpuQuery() {
  if (child_) child_->abandon();
}

bool GpuQuery::collect(pid_t child) {
  if (!child_ || !child_->running() || child_->pid() != child) return false;
  child_->collect();
  return true;
}

void GpuQuery::conclude(const std::string& mishap) {
  deadline_.cancel();
  std::string bytes;
  ::lseek(answer_.get(), 0, SEEK_SET);
  while (read_some(answer_.get(), bytes)) {
  }
  wire::Inventory inventory;
  if (!inventory.ParseFromString(bytes) || !inventory.complete()) {
    inventory.Clear();
    inventory.set_build_cuda(std::string(cuda_of_build()));
    inventory.set_fault("NVML " + mishap);
  } else if (with_nccl_ && !inventory.has_nccl()) {
    inventory.mutable_nccl()->set_error("the library " + mishap);
  }
  on_done_(inventory);
}

}  // namespace roundel::agent
