#pragma once

#include <atomic>
#include <mutex>

#include "collectives/nccl/gpu_executor.h"
#include "runtime/agent/agent.h"
#include "runtime/engine/operation.h"

namespace roundel::runtime {

/// This worker's GPU during one generation. Neither CUDA nor NCCL is touched until a tensor needs them, and
/// that tensor decides which GPU it is. Any thread may call anything, apart from stop().
class Gpu {
 public:
  using GpuExecutor = collectives::nccl::GpuExecutor;

  struct Settings {
    GpuExecutor::Settings executor;
    bool finishes_at_launch = false;  ///< For operations that leave it open.
  };

  /// Throws Failure for a bad variable.
  [[nodiscard]] static Settings settings_from_environment();

  Gpu(Agent& agent, AbortState& abort_state, Settings settings, uint64_t fusion_threshold, bool is_elastic)
      : agent_(agent),
        abort_state_(abort_state),
        settings_(settings),
        fusion_threshold_(fusion_threshold),
        is_elastic_(is_elastic) {}

  /// On the thread that submits it: checks an operation's GPU tensors, and notes what they wait for. Throws
  /// Failure.
  void admit(Operation& operation);

  /// A rank that has joined without ever bringing a GPU tensor takes the GPU of its local rank.
  [[nodiscard]] GpuExecutor& executor();

  /// Waits for the GPU to do what has finished at its launch. Throws Failure if that has failed after all.
  void synchronize();

  /// GpuPart::kNone until a tensor has decided.
  [[nodiscard]] int index() const { return executor_.load() == nullptr ? GpuPart::kNone : index_; }
  /// How many operations it has admitted.
  [[nodiscard]] uint64_t admitted() const { return admitted_; }
  /// After stop().
  [[nodiscard]] Clock::duration abort_time() const {
    return owned_ ? owned_->abort_time() : Clock::duration();
  }

  /// Call before leaving by choice, so that no peer is left with half an operation.
  void drain();
  /// Call when the generation has ended.
  void wind_down();
  void stop();
  /// Work stays on the GPU for good.
  [[nodiscard]] bool is_stuck() const { return is_stuck_; }

 private:
  GpuExecutor& open(int index);

  Agent& agent_;
  AbortState& abort_state_;
  Settings settings_;
  uint64_t fusion_threshold_;
  bool is_elastic_;
  std::atomic<bool> is_stuck_ = false;
  std::atomic<uint64_t> admitted_ = 0;

  std::mutex opening_;
  std::shared_ptr<GpuExecutor> owned_;
  int index_ = 0;
  std::atomic<GpuExecutor*> executor_ = nullptr;  ///< Set after the two above, which never change again.
};

}  // namespace roundel::runtime
