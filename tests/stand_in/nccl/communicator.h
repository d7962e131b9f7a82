#pragma once

#include <nccl.h>

#include <atomic>
#include <memory>
#include <thread>
#include <vector>

#include "tests/stand_in/cuda/machine.h"
#include "tests/stand_in/nccl/meeting.h"

namespace roundel::stand_in {

/// One call, as the program made it.
struct Call {
  enum class Kind : int { kAllreduce, kReduce, kReducescatter, kBroadcast, kAllgather, kSend, kReceive };

  /// What the ranks compare.
  struct Terms {
    size_t count;
    Kind kind;
    ncclDataType_t type;
    ncclRedOp_t op = ncclSum;
    int root = 0;
    size_t group_size = 0;  ///< NCCL picks its algorithms for a group as a whole.

    bool operator==(const Terms&) const = default;
  };

  Terms terms;
  const void* from;
  void* to;
  int peer = -1;  ///< Of a send or receive.
};

/// STAND_IN_FAULT is a list of "RANK:WHAT:WHERE": that rank does `die` or `hang` in `init`, in `abort`, or in
/// its communicator's Nth kernel for a number N. Dies if it is to die here, and returns whether it is to
/// hang.
[[nodiscard]] bool fault_at(const std::string& where);

}  // namespace roundel::stand_in

struct ncclComm {
  enum class Phase : uint8_t { kMeeting, kReady, kLaunching, kFinalizing, kFinalized, kFreed };

  // The owning thread's.
  std::thread::id owner = std::this_thread::get_id();
  bool blocking = false;
  Phase phase = Phase::kMeeting;
  uint64_t polls_left = 0;  ///< Until the phase ends.
  std::vector<roundel::stand_in::Call> group;
  cudaStream_t stream = nullptr;  ///< Of the group.
  bool hangs_in_init = false;
  bool lacks_memory = false;

  // Fixed.
  std::shared_ptr<roundel::stand_in::Meeting> meeting;  ///< Null for a dead ID.
  int rank = 0;
  int size = 0;
  int device = 0;

  // Shared with its kernels.
  std::atomic<ncclResult_t> error = ncclSuccess;
  std::atomic<bool> aborted = false;
  std::atomic<int> pending_kernels = 0;
  std::atomic<int> kernels_run = 0;
};
