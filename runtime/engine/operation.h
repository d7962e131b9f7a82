#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "common/failure.h"
#include "runtime/engine/description.h"

namespace roundel::runtime {

/// Where one of an operation's tensors is on this rank.
struct Buffers {
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
};

/// One rank's part in a collective operation. The caller owns it, but leaves it to the engine from submission
/// until `finished` is set.
struct Operation {
  Description description;
  std::vector<Buffers> buffers;  ///< One for each of the description's tensors.

  // Of the description, from submission on.
  uint64_t hash = 0;
  uint64_t key = 0;

  bool settled = false;  ///< It has run or failed, and is about to be handed back.
  std::optional<Failure> failure;
  std::atomic<bool> finished = false;
};

using Operations = std::vector<Operation*>;

}  // namespace roundel::runtime
