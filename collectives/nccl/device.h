#pragma once

#include <functional>
#include <span>
#include <string>

#include "collectives/nccl/work.h"

namespace roundel::collectives::nccl {

/// Called between two polls. It throws to give up.
using Pause = std::function<void()>;

/// One GPU, a stream on it, and this worker's communicators: the seam in front of CUDA and NCCL.
///
/// Calls throw Interrupted if NCCL has lost a peer, and Failure for anything else. After either, only abort()
/// and close() may follow on the owning thread.
class Device {
 public:
  virtual ~Device() = default;

  // Any thread, also during and after close(): a round may still be planning work that will never be
  // launched.

  /// Memory for fusing and staging. Its uses are ordered by the stream.
  [[nodiscard]] virtual std::span<std::byte> staging() const = 0;
  /// Throws Failure unless this GPU can use the memory. `role` is "input" or the like.
  virtual void check_memory(const void* memory, const char* role) const = 0;
  /// The end of what is on one of the program's streams now.
  [[nodiscard]] virtual SharedEvent mark(void* stream) const = 0;

  // The one thread that owns the device. None of these blocks, except abort() and close().

  virtual void attach() = 0;
  [[nodiscard]] virtual bool is_connected(const GroupInfo& group) const = 0;
  /// For one call of connect() on each member. The caller must be one of them.
  [[nodiscard]] virtual std::string make_id() = 0;
  virtual void connect(const GroupInfo& group, const std::string& id, const Pause& pause) = 0;
  /// Returns once all of the work is on the stream, with the point after it.
  [[nodiscard]] virtual SharedEvent launch(const Work& work, const Pause& pause) = 0;
  /// Also looks for errors on every communicator. An aborted launch gets there too, with garbage.
  [[nodiscard]] virtual bool has_reached(const Event& event) = 0;

  /// In good order, with nothing on the stream.
  virtual void disconnect(const GroupInfo& group, const Pause& pause) = 0;
  virtual void disconnect_all(const Pause& pause) = 0;
  /// Ends every communicator, and returns once the stream is empty. It may never return.
  virtual void abort() noexcept = 0;
  /// Frees the stream and the memory, after abort() or disconnect_all().
  virtual void close() noexcept = 0;
};

/// These throw Failure, with the cause and the fix, if this build or this host cannot use GPUs.
[[nodiscard]] int count_devices();
/// `must_recover`: the worker is to go on after an abort, which older releases of NCCL do not allow.
[[nodiscard]] std::unique_ptr<Device> open_device(int index, size_t staging_bytes, bool must_recover);

}  // namespace roundel::collectives::nccl
