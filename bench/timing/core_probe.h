#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "backend.h"

namespace timing {

/// Measures how far apart the cores of a job's first and last ranks are, with no library involved.
///
/// A hypervisor may move two virtual cores between one shared cache and two at any time, which changes every
/// library's speed severalfold. This lets bench/compare set like beside like.
class CoreProbe {
 public:
  /// Every rank must construct one. They must share the folder for temporary files.
  explicit CoreProbe(Backend& backend);

  /// The seconds that a cache line takes there and back. All ranks must call it together. The ranks in
  /// between get 0, and so do all in a job of one or of more than four.
  [[nodiscard]] double round_trip();

 private:
  void bounce();

  int side_;                                     // 0 for the first rank, and 1 for the last.
  std::shared_ptr<std::atomic<uint64_t>> hops_;  // Shared. Even while it is the first rank's turn.
  uint64_t bounces_ = 0;
};

}  // namespace timing
