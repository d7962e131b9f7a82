#pragma once

#include <memory>
#include <vector>

#include "collectives/nccl/pass.h"

namespace roundel::collectives::nccl {

/// A group as NCCL needs to know it. Each has one communicator.
struct GroupInfo {
  uint64_t number = 0;  ///< The same on all members, and that of no other group of the generation.
  int size = 1;
  int me = 0;
};

/// One call of NCCL, with its meaning for buffers and counts.
struct Call {
  enum class Kind : uint8_t { kAllreduce, kReduce, kReducescatter, kBroadcast, kAllgather, kSend, kReceive };

  Kind kind;
  const std::byte* from = nullptr;
  std::byte* to = nullptr;
  size_t count = 0;
  int peer = 0;  ///< Or the root.
  DataType type = DataType::kUint8;
  Operator op = Operator::kSum;
};

/// A kernel, one group of calls, and a kernel. Any of them may be empty.
struct Step {
  Pass pack{};
  std::vector<Call> calls{};
  Pass unpack{};
};

/// A point in a stream of the GPU. Any thread.
class Event {
 public:
  virtual ~Event() = default;
  /// What is put on `stream` from now on runs after this point. Does not block.
  virtual void hold_back(void* stream) const = 0;
  /// Blocks until the GPU has got there. Not for a point that only this thread's abort could let it reach.
  virtual void synchronize() const = 0;
};
using SharedEvent = std::shared_ptr<const Event>;

/// What a group does on its GPUs as the result of one round.
struct Work {
  GroupInfo group;
  std::vector<SharedEvent> after{};
  std::vector<Step> steps{};
  bool disbands = false;  ///< In place of steps: the group has no further work.
  bool finishes_at_launch = false;
  /// From this work on, a failure leaves what is on the stream waiting for good. An abort would let garbage
  /// through to a program that has been told of a success.
  bool forbids_abort = false;
};

}  // namespace roundel::collectives::nccl
