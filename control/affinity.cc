#include "control/affinity.h"

namespace roundel {

std::vector<uint32_t> allowed_cores(pid_t process) {
  std::vector<uint32_t> cores;
  CoreMask mask{};
  if (::sched_getaffinity(process, sizeof mask, mask.data()) != 0) return cores;
  for (uint32_t core = 0; core < kMaxCores; ++core) {
    if (CPU_ISSET_S(core, sizeof mask, mask.data())) cores.push_back(core);
  }
  return cores;
}

}  // namespace roundel
