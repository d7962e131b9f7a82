#pragma once

#include <map>
#include <span>
#include <vector>

#include "runtime/engine/operation.h"

namespace roundel::runtime {

/// What happened when in one round, as this rank saw it.
struct Trace {
  enum class Phase : uint8_t { kAllocate, kCopyIn, kTransfer, kCopyOut, kNccl };
  struct Span {
    Phase phase;
    Clock::time_point begin;
    Clock::time_point end;
  };

  std::span<const int> ranks;  ///< Of the process set.
  bool over_tcp = false;
  Clock::time_point opened;
  Clock::time_point agreed;
  Operations operations;  ///< Null for those that another trace has.
  /// For each rank and then each operation: nanoseconds from its submission until `agreed`.
  std::vector<uint64_t> waited;
  /// By operation and tensor.
  std::map<std::pair<const Operation*, size_t>, std::vector<Span>> spans;
  bool opens_round = true;
  std::string group{};  ///< If it is a named one.
};

}  // namespace roundel::runtime
