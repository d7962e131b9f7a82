#pragma once

#include "runtime/engine/execution/batch.h"
#include "runtime/engine/execution/inliner.h"
#include "runtime/generation/gpu.h"

namespace roundel::runtime {

/// Moves the bytes of operations that all members have agreed on. Small tensors with equal terms are fused:
/// they travel together in one buffer.
class Executor {
 public:
  Executor(collectives::Group& group, Gpu* gpu, const GroupTraits& traits)
      : space_{group, traits},
        gpu_(gpu),
        group_info_{traits.number, group.layout().size(), group.layout().me()} {}

  /// `threshold` is the most bytes that may travel as one. Both must be the same on all members.
  void set_fusion(uint64_t threshold, bool fuse_groups_with_others);

  /// Exchanges digests, and runs the operations if all are equal. Returns whether they were.
  [[nodiscard]] bool run_if_all_agree(uint64_t digest, const Operations& operations);

  /// Every member passes the same operations, in any order.
  void run(const Operations& operations, Trace* trace = nullptr);

  /// Collective, in place of run(): leaves a GPU run that ends the set's communicator, if it has one.
  void disband();

  /// What the last call has left for the GPU, or null. Other GPU work waits until it is submitted or
  /// destroyed.
  [[nodiscard]] std::unique_ptr<GpuRun>& gpu_run() { return gpu_run_; }

 private:
  void list_items(Operation& operation);
  void run_items();
  void run_alike(Items items);
  GpuRun& begin_gpu_run();
  void finish_join(const Operation& join);

  Workspace space_;
  Inliner inliner_{space_};
  Gpu* gpu_;
  collectives::nccl::GroupInfo group_info_;
  std::unique_ptr<GpuRun> gpu_run_;
  uint64_t missed_ = 0;  ///< Operations that have run without this rank since it joined.
  bool has_used_gpu_ = false;
  uint64_t threshold_ = 0;
  bool fuse_groups_with_others_ = true;
  std::vector<Item> items_;
};

}  // namespace roundel::runtime
