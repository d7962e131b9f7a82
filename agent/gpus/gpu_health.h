#pragma once

#include <functional>
#include <map>
#include <vector>

#include "agent/gpus/gpu_query.h"

namespace roundel::agent {

/// Finds the slots whose GPU has been lost, or has had an uncorrectable error, since the job began. Use it on
/// the loop's thread.
class GpuHealth {
 public:
  /// Comes once for a slot. `what` completes "its GPU ...".
  using OnFault = std::function<void(uint32_t slot, const std::string& what)>;

  GpuHealth(EventLoop& loop, wire::Setup setup, OnFault on_fault);

  /// Asks NVML, in the background.
  void check();
  /// Calls with the number of visible GPUs, once NVML has first answered.
  void when_counted(std::function<void(uint32_t gpus)> callback);
  /// As GpuQuery's.
  bool collect(pid_t child) { return query_ && query_->collect(child); }

 private:
  void compare(const wire::Inventory& inventory);

  EventLoop& loop_;
  wire::Setup setup_;
  OnFault on_fault_;
  std::optional<std::map<uint32_t, wire::Gpu>> healthy_;  ///< By slot, as first seen.
  uint32_t visible_ = 0;
  std::vector<std::function<void(uint32_t)>> awaiting_count_;
  std::optional<GpuQuery> query_;
  bool is_busy_ = false;
  bool is_due_again_ = false;
  Timer again_{loop_};
};

}  // namespace roundel::agent
