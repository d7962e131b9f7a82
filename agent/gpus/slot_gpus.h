#pragma once

#include <functional>
#include <optional>

#include "agent/gpus/gpu_query.h"

namespace roundel::agent {

/// Answers ListGpus. Use it on the loop's thread.
class SlotGpus {
 public:
  using ToLauncher = std::function<void(const wire::FromAgent&)>;

  SlotGpus(EventLoop& loop, wire::Setup setup, ToLauncher to_launcher);

  /// Throws Failure.
  void list();
  /// As GpuQuery's.
  bool collect(pid_t child) { return query_ && query_->collect(child); }

 private:
  void answer(const wire::Inventory& inventory, bool may_share);

  EventLoop& loop_;
  wire::Setup setup_;
  ToLauncher to_launcher_;
  std::optional<GpuQuery> query_;
};

}  // namespace roundel::agent
