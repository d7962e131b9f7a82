#pragma once

#include <optional>

#include "collectives/group.h"
#include "collectives/nccl/lane.h"
#include "collectives/nccl/plan.h"
#include "runtime/engine/operation.h"

namespace roundel::runtime {

/// The GPU's share of one round, from its planning until it is handed to the lane.
class GpuRun {
 public:
  using Lane = collectives::nccl::Lane;

  GpuRun(Lane& lane, const collectives::nccl::Team& team, uint64_t fusion_threshold)
      : lane_(lane), plan_(team, lane.device().staging().data(), fusion_threshold), work_{team} {}

  /// For each operation with a tensor on the GPU.
  void add(Operation& operation);
  /// An allocator may hand out memory that the stream is still using, later than the tensor was ready.
  void add_output(const Buffers& buffers);
  void disband() { work_.disbands = true; }
  [[nodiscard]] collectives::nccl::Plan& plan() { return plan_; }

  /// Collective. `group` is null if no other team can have work, so that there is nothing to agree on.
  void take_place(collectives::Group* group);

  /// This rank's own, which are finished only when the run is.
  [[nodiscard]] const Operations& operations() const { return operations_; }
  /// Called before they are finished, unless they fail.
  Lane::Finish on_success;

  /// As Lane::Reservation's.
  [[nodiscard]] bool submit(Lane::Finish finish);

 private:
  Lane& lane_;
  collectives::nccl::Plan plan_;
  collectives::nccl::Work work_;
  Operations operations_;
  std::vector<void*> allocated_on_;
  std::optional<Lane::Reservation> place_;
};

}  // namespace roundel::runtime
