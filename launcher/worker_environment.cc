#include "launcher/worker_environment.h"

#include <algorithm>
#include <array>

#include "common/concat.h"

namespace roundel::launcher {
namespace {

constexpr auto kHostBoundPrefixes =
    std::to_array<std::string_view>({"BASH_FUNC_", "HOSTNAME=", "OLDPWD=", "SSH_", "_HOROVOD_SECRET_KEY"});

bool is_host_bound(std::string_view variable) {
  return variable.substr(0, variable.find('=')).find("CUDA_VISIBLE_DEVICES") != std::string_view::npos ||
         std::any_of(kHostBoundPrefixes.begin(), kHostBoundPrefixes.end(),
                     [&](std::string_view prefix) { return variable.starts_with(prefix); });
}

}  // namespace

std::vector<std::string> job_environment(std::vector<std::string> own, bool remote) {
  if (remote) std::erase_if(own, is_host_bound);
  // A worker writes to a pipe, where Python would hold its lines back.
  const auto is_set = [](const std::string& variable) { return variable.starts_with("PYTHONUNBUFFERED="); };
  if (std::none_of(own.begin(), own.end(), is_set)) own.emplace_back("PYTHONUNBUFFERED=1");
  return own;
}

std::vector<std::string> worker_environment(const Place& place, const std::string& host_name,
                                            const Master& master) {
  return {
      concat("HOROVOD_HOSTNAME=", host_name),
      concat("HOROVOD_RANK=", place.rank),
      concat("HOROVOD_SIZE=", place.size),
      concat("HOROVOD_LOCAL_RANK=", place.local_rank),
      concat("HOROVOD_LOCAL_SIZE=", place.local_size),
      concat("HOROVOD_CROSS_RANK=", place.cross_rank),
      concat("HOROVOD_CROSS_SIZE=", place.cross_size),
      concat("RANK=", place.rank),
      concat("WORLD_SIZE=", place.size),
      concat("LOCAL_RANK=", place.local_rank),
      concat("LOCAL_WORLD_SIZE=", place.local_size),
      concat("GROUP_RANK=", place.host),
      concat("MASTER_ADDR=", master.address),
      concat("MASTER_PORT=", master.port),
  };
}

}  // namespace roundel::launcher
