#pragma once

#include <optional>

#include "collectives/group.h"
#include "collectives/nccl/gpu_executor.h"
#include "collectives/nccl/plan.h"
#include "runtime/engine/operation.h"

namespace roundel::runtime {

/// The GPU's share of one round, from its planning until it is handed to the GPU executor.
class GpuRun {
 public:
  using GpuExecutor = collectives::nccl::GpuExecutor;

  GpuRun(GpuExecutor& executor, const collectives::nccl::GroupInfo& group, uint64_t fusion_threshold)
      : executor_(executor),
        plan_(group, executor.device().staging().data(), fusion_threshold),
        work_{group} {}

  /// For each operation with a tensor on the GPU.
  void add(Operation& operation);
  /// An allocator may hand out memory that the stream is still using, later than the tensor was ready.
  void add_output(const Buffers& buffers);
  void disband() { work_.disbands = true; }
  [[nodiscard]] collectives::nccl::Plan& plan() { return plan_; }

  /// Collective: the members agree on this run's position in the launch order.
  void reserve_launch(collectives::Group& group);

  /// This rank's own, which are finished only when the run is.
  [[nodiscard]] const Operations& operations() const { return operations_; }
  /// Called before they are finished, unless they fail.
  GpuExecutor::Finish on_success;

  /// As GpuExecutor::Reservation's.
  [[nodiscard]] bool submit(GpuExecutor::Finish finish);

 private:
  GpuExecutor& executor_;
  collectives::nccl::Plan plan_;
  collectives::nccl::Work work_;
  Operations operations_;
  std::vector<void*> allocated_on_;
  std::optional<GpuExecutor::Reservation> reservation_;
};

/// Notes in an operation how its work on the GPU has ended. `failure` gives the generation's, if it is
/// needed.
void take_gpu_result(Operation& operation, const GpuRun::GpuExecutor::WorkResult& result,
                     const std::function<Failure()>& failure);

}  // namespace roundel::runtime
