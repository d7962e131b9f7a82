#include "agent/host/cores.h"

#include <sys/stat.h>

#include "common/concat.h"
#include "control/affinity.h"

namespace roundel::agent {

std::vector<CorePool> core_pools(const Cgroups& cgroups) {
  std::vector<CorePool> pools;
  CoreMask mask{};
  if (::sched_getaffinity(0, sizeof mask, mask.data()) == 0) {
    const std::string_view bytes(reinterpret_cast<const char*>(mask.data()), sizeof mask);
    pools.push_back({concat("mask ", bytes.substr(0, bytes.find_last_not_of('\0') + 1)),
                     static_cast<double>(CPU_COUNT_S(sizeof mask, mask.data()))});
  }
  for (const Cgroups::Quota& quota : cgroups.cpu_quotas()) {
    // Not by its path, which is the same in every container.
    struct stat folder {};
    if (::stat(quota.folder.c_str(), &folder) == 0)
      pools.push_back({concat("cgroup ", folder.st_ino), quota.cores});
  }
  return pools;
}

}  // namespace roundel::agent
