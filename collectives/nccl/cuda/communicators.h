#pragma once

#include <map>

#include "collectives/nccl/cuda/library.h"
#include "collectives/nccl/device.h"

namespace roundel::collectives::nccl {

/// A worker's non-blocking communicators, by group. One thread, with its GPU current. See Device for the
/// calls and what they throw: every error is final, whatever NCCL says of it.
class Communicators {
 public:
  [[nodiscard]] bool has(const GroupInfo& group) const { return by_group_.contains(group.number); }

  [[nodiscard]] std::string make_id() const;
  void connect(const GroupInfo& group, const std::string& id, const Pause& pause);

  /// Returns once the calls are on the stream, as one group.
  void enqueue(const GroupInfo& group, std::span<const Call> calls, cudaStream_t stream, const Pause& pause);
  void check_all() const;

  void disconnect(uint64_t group, const Pause& pause);
  void disconnect_all(const Pause& pause);
  void abort_all() noexcept;

 private:
  void check(ncclResult_t result, const char* action) const;
  [[nodiscard]] bool is_busy(ncclComm_t communicator, const char* action) const;
  /// `result` is that of the call that may have left the communicator busy.
  void settle(ncclResult_t result, ncclComm_t communicator, const char* action, const Pause& pause) const;
  [[nodiscard]] ncclResult_t enqueue(const Call& call, ncclComm_t communicator, cudaStream_t stream) const;

  const Library& nccl_ = Library::get();
  std::map<uint64_t, ncclComm_t> by_group_;
};

}  // namespace roundel::collectives::nccl
