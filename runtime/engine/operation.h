#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "collectives/nccl/work.h"
#include "common/failure.h"
#include "runtime/engine/description.h"
#include "runtime/engine/group_traits.h"

namespace roundel::runtime {

using Clock = std::chrono::steady_clock;

/// Where one of an operation's tensors is on this rank.
struct Buffers {
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  int64_t rows = 0;        ///< Of the input, where the description leaves them open.
  void* stream = nullptr;  ///< Of an input on a GPU.
};

/// As roundel_completion.
enum class Completion : uint8_t { kDefault, kAtLaunch, kWhenDone, kOnStream };

/// What an operation has if some of its tensors are on a GPU.
struct GpuPart {
  static constexpr int kNone = -1;

  int index = kNone;
  std::vector<void*> streams;                         ///< Of those tensors, each once.
  std::vector<collectives::nccl::SharedEvent> ready;  ///< Where those streams were at submission.
  bool finishes_at_launch = false;
  bool holds_own_streams = true;        ///< conclude() makes `streams` wait.
  bool forbids_abort = false;           ///< As in nccl::Work.
  collectives::nccl::SharedEvent done;  ///< If it finished at its launch, the streams must wait for this.
  bool handed_over = false;             ///< The GPU executor has it. The engine's own.

  void clear() {
    if (index != kNone) *this = {};
  }

  /// For the caller, once the operation has finished. Only `done` stays, for further streams.
  void conclude() {
    if (done && holds_own_streams) {
      for (void* stream : streams) done->hold_back(stream);
    }
    ready.clear();
    streams.clear();
  }
};

/// What a send or a receive matches by.
struct Envelope {
  static constexpr int kAnySource = -1;
  static constexpr int32_t kStateTag = INT32_MIN;  ///< For the parts of a state.

  std::shared_ptr<const GroupTraits> group;
  int peer = kAnySource;  ///< A rank of the job. A receive from any rank gets one when it matches.
  int32_t tag = 0;
  int32_t* source = nullptr;  ///< For a receive, if wanted.
};

/// One rank's part in an operation. The caller owns it, but leaves it to the engine from submission
/// until `finished` is set.
struct Operation {
  using Callback = std::function<void(const Operation&)>;

  Description description;
  std::vector<Buffers> buffers;  ///< One for each of the description's tensors.
  GpuPart gpu;
  Envelope envelope;
  Completion completion = Completion::kDefault;
  std::chrono::milliseconds timeout{};  ///< 0 for none.

  /// For allgather and alltoall: provides the output for one tensor, or throws.
  std::function<std::byte*(const Operation& self, size_t index, const TensorType& output)> allocate;
  std::vector<int64_t> splits;           ///< For alltoall: rows to each member,
  int64_t* received_splits = nullptr;    ///< and, if wanted, from each.
  std::vector<int64_t> expected_splits;  ///< For kAlltoallInto: rows from each.
  int32_t* last_to_join = nullptr;       ///< For join, if wanted.

  // The engine's own.
  uint64_t hash = 0;
  uint64_t key = 0;
  Clock::time_point submitted;   ///< Left at zero unless it is needed: reading the clock takes time.
  Clock::time_point first_seen;  ///< By the watch for stalls; zero before that.
  bool partial = false;          ///< Some member has joined in place of submitting it.
  bool stand_in = false;         ///< This rank is such a member, and so has no buffers.
  bool settled = false;          ///< It has run or failed, or is in the hands of the GPU.
  bool met_destruction = false;  ///< It has failed because another member has destroyed the group.
  mutable int waiters = 0;       ///< Threads that wait for a send or a receive.
  Callback callback;

  std::optional<Failure> failure;
  std::atomic<bool> finished = false;

  [[nodiscard]] Kind kind() const { return description.terms.kind; }

  /// "send to rank 1 with tag 0".
  [[nodiscard]] std::string transfer_title() const;

  // For a queue, under its lock.

  /// At submission.
  void reset() {
    submitted = first_seen = {};
    partial = settled = met_destruction = false;
    failure.reset();
    finished.store(false, std::memory_order_relaxed);
  }
  /// As Queue's.
  [[nodiscard]] bool set_callback(const Callback& given);
  /// From here on its owner may free it.
  void finish() {
    if (callback) std::exchange(callback, nullptr)(*this);
    finished.store(true, std::memory_order_release);
  }

  /// How long it has been waiting, in nanoseconds; 0 if that is not known.
  [[nodiscard]] uint64_t waited(Clock::time_point now) const {
    return submitted == Clock::time_point() ? 0 : std::chrono::nanoseconds(now - submitted).count();
  }
};

using Operations = std::vector<Operation*>;

}  // namespace roundel::runtime
