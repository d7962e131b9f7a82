#pragma once

#include <functional>
#include <optional>
#include <string>

#include "control/child.h"
#include "proto/agent.pb.h"

namespace roundel::agent {

/// Takes the inventory of this host's GPUs, as the job's workers will see them. Use it on the loop's thread,
/// and have whatever else reaps children call collect().
///
/// A child process asks the driver. It has the workers' variables, so it finds their libraries, and if it
/// hangs or crashes the agent goes on.
class GpuQuery {
 public:
  using OnDone = std::function<void(const wire::Inventory&)>;

  /// Whether the Setup cannot be answered without one. If not, no GPU is visible, or nothing depends on them.
  [[nodiscard]] static bool is_needed(const wire::Setup& setup);

  /// Whether the job's workers may see a GPU at all.
  [[nodiscard]] static bool may_find_gpus(const wire::Setup& setup);

  /// Calls `on_done` once, later, and within the Setup's `inventory_ms`. Throws Failure.
  GpuQuery(EventLoop& loop, const wire::Setup& setup, OnDone on_done);
  ~GpuQuery();

  /// Returns whether that child, which has ended, is this one's.
  bool collect(pid_t child);

 private:
  /// `mishap` completes "NVML ...", for the case that the answer is not whole.
  void conclude(const std::string& mishap);

  bool with_nccl_;
  OnDone on_done_;
  Fd answer_;
  Timer deadline_;
  std::optional<Child> child_;
};

}  // namespace roundel::agent
