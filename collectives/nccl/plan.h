#pragma once

#include <span>

#include "collectives/nccl/work.h"
#include "collectives/reduction.h"
#include "collectives/slices.h"

namespace roundel::collectives::nccl {

/// The staging memory that a plan uses under a fusion threshold. It never falls as the threshold rises.
[[nodiscard]] size_t staging_bytes(uint64_t fusion_threshold);

/// Turns operations on GPU tensors into steps. It touches no GPU.
///
/// Which calls are made, and how they are grouped, depends only on what all members know. `partial` says that
/// some member has joined; on that member, inputs and outputs are null.
class Plan {
 public:
  struct Tensor {
    const std::byte* input;
    std::byte* output;
    size_t count;
  };

  /// All members have the same threshold, and `staging` holds staging_bytes() of it.
  Plan(const GroupInfo& group, std::byte* staging, uint64_t fusion_threshold);

  void allreduce(const Reduction& reduction, std::span<const Tensor> tensors, bool partial);
  /// Counts are bytes.
  void broadcast(std::span<const Tensor> tensors, int root);
  /// Offsets are as in algorithms.h.
  void reducescatter(const Reduction& reduction, const std::byte* input, std::byte* output,
                     std::span<const size_t> offsets);
  void allgather(const std::byte* input, std::byte* output, std::span<const size_t> offsets, bool partial);
  void alltoall(std::span<const SendRecv> pairs);

  [[nodiscard]] std::vector<Step> finish() { return std::move(steps_); }

 private:
  /// How the elements of a tensor travel: the kernels' settings, and a call without buffers.
  struct StepTemplate {
    Step kernels;
    Call call;
    bool packs = true;  ///< False on a member that has nothing to send.
  };

  [[nodiscard]] StepTemplate template_of(const Reduction& reduction, Call::Kind kind) const;
  void transfer(const StepTemplate& pattern, std::span<const Tensor> tensors, bool must_stage);
  void transfer_directly(const StepTemplate& pattern, std::span<const Tensor> tensors);
  void transfer_staged(const StepTemplate& pattern, std::span<const Tensor> tensors);
  void combine_bits(Operator op, const std::byte* input, size_t bytes, std::byte* output, Slice kept);
  void scatter_staged(const StepTemplate& pattern, const std::byte* input, std::byte* output,
                      std::span<const size_t> offsets);

  GroupInfo group_info_;
  std::byte* staging_;
  size_t capacity_;
  size_t batch_limit_;
  std::vector<Step> steps_;
  size_t gathers_end_ = 0;  ///< If steps_ has this size, its last is a group that further allgathers join.
};

}  // namespace roundel::collectives::nccl
