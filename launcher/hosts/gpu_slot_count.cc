#include "launcher/hosts/gpu_slot_count.h"

#include <algorithm>
#include <utility>

#include "launcher/hosts/placement.h"
#include "launcher/text/table.h"

namespace roundel::launcher {

GpuSlotCount::GpuSlotCount(std::vector<Host> hosts, WorkerCount workers, std::optional<uint32_t> stdin_rank)
    : hosts_(std::move(hosts)),
      workers_(workers),
      stdin_rank_(stdin_rank),
      awaited_(std::ranges::count_if(hosts_, [](const Host& host) { return host.gpu_slots != 0; })) {}

void GpuSlotCount::enter(uint32_t host, uint32_t gpus) {
  if (!awaits(host)) return;
  --awaited_;
  const uint32_t most = std::exchange(hosts_[host].gpu_slots, 0);
  if (gpus == 0) return without_gpus_.push_back(host);
  hosts_[host].slots = std::min(gpus, most);
}

std::vector<Host> GpuSlotCount::settle() const {
  if (std::ranges::any_of(without_gpus_, [this](uint32_t host) { return hosts_[host].needs_gpu; }))
    refuse(kNeedsGpu);
  const uint32_t slots = count_slots(hosts_);
  const uint32_t workers = workers_.exactly.value_or(slots);
  if (slots < workers) {
    refuse("-np asks for ", workers, " workers, but the hosts have slots for ", slots,
           ": one with no slot count has a slot for each visible GPU",
           without_gpus_.empty() ? "" : concat(", and none was found on ", hosts_without_gpus()),
           "; lower -np, add hosts, or give slots, as in ", hosts_.front().name, ':', workers);
  }
  if (workers > kMaxWorkers) refuse("there are more than the limit of ", kMaxWorkers, " slots in all");
  if (stdin_rank_ >= workers)
    refuse("--stdin names rank ", stdin_rank_.value_or(0), ", but the last rank is ", workers - 1);
  return fill_slots(hosts_, workers);
}

std::string GpuSlotCount::warning() const {
  if (!workers_.one_per_gpu || without_gpus_.empty()) return {};
  return concat("-np auto found no GPU on ", hosts_without_gpus(),
                ", and starts a worker for each slot there; `roundel doctor` shows what a host has");
}

std::string GpuSlotCount::explain(const std::string& host, const std::string& fault) {
  return concat("cannot count the GPUs of ", host, ": ", fault,
                "; check nvidia-smi there, or give the host's slots and a number for -np");
}

std::string GpuSlotCount::hosts_without_gpus() const {
  const size_t others = without_gpus_.size() - 1;
  return hosts_[std::ranges::min(without_gpus_)].name +
         (others == 0 ? "" : " and " + counted(others, "other host"));
}

}  // namespace roundel::launcher
