#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "launcher/hosts/placement.h"

// Variables are NAME=value throughout.

namespace roundel::launcher {

/// Where torch.distributed's store will listen: a free port on rank 0's host.
struct Master {
  std::string address;
  uint32_t port = 0;
};

/// What every worker of a host gets, given the launcher's own variables. Those that describe the launcher's
/// machine or login do not go to a remote host.
[[nodiscard]] std::vector<std::string> job_environment(std::vector<std::string> own, bool remote);

/// Horovod's and torchrun's variables for one worker. They override inherited ones.
[[nodiscard]] std::vector<std::string> worker_environment(const Place& place, const std::string& host_name,
                                                          const Master& master);

}  // namespace roundel::launcher
