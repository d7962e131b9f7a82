#pragma once

#include <atomic>
#include <mutex>

#include "collectives/nccl/lane.h"
#include "runtime/agent/agent.h"
#include "runtime/engine/operation.h"

namespace roundel::runtime {

/// This worker's GPU during one generation. Neither CUDA nor NCCL is touched until a tensor needs them, and
/// that tensor decides which GPU it is. Any thread may call anything, apart from stop().
class Gpu {
 public:
  using Lane = collectives::nccl::Lane;

  /// Throws Failure for a bad variable.
  [[nodiscard]] static Lane::Settings settings_from_environment();

  Gpu(Agent& agent, Fate& fate, Lane::Settings settings, uint64_t fusion_threshold, bool is_elastic)
      : agent_(agent),
        fate_(fate),
        settings_(settings),
        fusion_threshold_(fusion_threshold),
        is_elastic_(is_elastic) {}

  /// On the thread that submits it: checks an operation's GPU tensors, and notes what they wait for. Throws
  /// Failure.
  void admit(Operation& operation);

  /// A rank that has joined without ever bringing a GPU tensor takes the GPU of its local rank.
  [[nodiscard]] Lane& lane();

  /// Call before leaving by choice, so that no peer is left with half an operation.
  void drain();
  /// Call when the generation has ended.
  void wind_down();
  void stop();
  /// An abort has overrun.
  [[nodiscard]] bool is_stuck() const { return is_stuck_; }

 private:
  Lane& open(int index);

  Agent& agent_;
  Fate& fate_;
  Lane::Settings settings_;
  uint64_t fusion_threshold_;
  bool is_elastic_;
  std::atomic<bool> is_stuck_ = false;

  std::mutex opening_;
  std::shared_ptr<Lane> owned_;
  int index_ = 0;
  std::atomic<Lane*> lane_ = nullptr;  ///< Set after the two above, which never change again.
};

}  // namespace roundel::runtime
