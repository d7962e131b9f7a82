#pragma once

#include <cstdint>
#include <vector>

#include "launcher/hosts/host_list.h"

namespace roundel::launcher {

/// One worker's position in the job, in Horovod's terms.
struct RankInfo {
  uint32_t host = 0;  ///< Index in the list.
  uint32_t rank = 0;
  uint32_t size = 0;
  uint32_t local_rank = 0;
  uint32_t local_size = 0;
  uint32_t cross_rank = 0;  ///< The host's index among those that have this local rank.
  uint32_t cross_size = 0;

  bool operator==(const RankInfo&) const = default;
};

/// Moves each host that has a rack label up behind the earlier hosts of that rack. The rest keep their order.
[[nodiscard]] std::vector<Host> group_by_rack(std::vector<Host> hosts);

[[nodiscard]] uint32_t count_slots(const std::vector<Host>& hosts);

/// Whether some host's slots are not known until its GPUs have been counted.
[[nodiscard]] bool depends_on_gpus(const std::vector<Host>& hosts);

/// Fills hosts in order with up to `workers` workers, and drops the slots and hosts that are left over. Of
/// those that depend on GPUs, it drops what would be left over whatever the count.
[[nodiscard]] std::vector<Host> fill_slots(std::vector<Host> hosts, uint32_t workers);

/// Gives the hosts equal shares of the workers, who are no fewer than they, and the first ones one more.
[[nodiscard]] std::vector<Host> spread(std::vector<Host> hosts, uint32_t workers);

/// The ranks of every slot: by host, then by slot.
[[nodiscard]] std::vector<std::vector<RankInfo>> place_workers(const std::vector<Host>& hosts);

}  // namespace roundel::launcher
