#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "agent/host/cgroup.h"

namespace roundel::agent {

/// A bound on the cores that this process can use. Hosts on one machine that give the same `id` share it.
struct CorePool {
  std::string id;
  double cores = 0;
};

/// The cores that this process may run on, and each cgroup quota.
[[nodiscard]] std::vector<CorePool> core_pools(const Cgroups& cgroups);

}  // namespace roundel::agent
