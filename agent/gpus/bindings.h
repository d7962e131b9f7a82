#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "agent/host/numa.h"
#include "control/child.h"
#include "proto/agent.pb.h"

namespace roundel::agent {

/// Which of a host's workers run on the NUMA node of their GPU, and what that leaves each of them.
class Bindings {
 public:
  /// No worker is bound.
  Bindings() = default;

  /// `allowed` are the cores that the agent may use, in ascending order. The workers of a node are bound only
  /// if it has one of those cores for each, and none is bound if some are on a node without a worker's GPU.
  Bindings(const wire::Inventory& inventory, const std::vector<uint32_t>& slots, const Numa& numa,
           const std::vector<uint32_t>& allowed);

  /// As another launcher has bound them. Workers with the same cores have the same `node`.
  Bindings(std::map<uint32_t, Binding> by_slot, uint32_t allowed_cores)
      : by_slot_(std::move(by_slot)), allowed_cores_(allowed_cores) {}

  [[nodiscard]] std::optional<Binding> of(uint32_t slot) const;

  /// The worker's share of its node's cores, or `share`, its share of the whole host, if that is less.
  [[nodiscard]] uint32_t threads(uint32_t slot, uint32_t share) const;

  /// How many of the machine's workers compete for this worker's cores, itself included. Those that are not
  /// bound here are taken to spread evenly.
  [[nodiscard]] uint32_t rivals(uint32_t slot, uint32_t workers_on_machine) const;

 private:
  [[nodiscard]] uint32_t workers_on(uint32_t node) const;

  std::map<uint32_t, Binding> by_slot_;
  uint32_t allowed_cores_ = 0;
};

}  // namespace roundel::agent
