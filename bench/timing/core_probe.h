#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "backend.h"

namespace timing {

/// Measures how far apart the cores of a job of two ranks are, with no library involved.
///
/// A hypervisor may move two virtual cores between one shared cache and two at any time, which changes every
/// library's speed severalfold. This lets bench/compare set like beside like.
class CoreProbe {
 public:
  /// Every rank must construct one. They must share the folder for temporary files.
  explicit CoreProbe(Backend& backend);

  /// The seconds that a cache line takes there and back. Both ranks must call it together. A job of another
  /// size gets 0.
  [[nodiscard]] double round_trip();

 private:
  void bounce();

  int rank_;
  std::shared_ptr<std::atomic<uint64_t>> hops_;  // Shared. Even while it is rank 0's turn.
  uint64_t bounces_ = 0;
};

}  // namespace timing
