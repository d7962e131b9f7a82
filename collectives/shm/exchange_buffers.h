#pragma once

#include <algorithm>
#include <span>

#include "collectives/kernels/reduce.h"
#include "collectives/scratch.h"
#include "collectives/shm/local_group.h"

namespace roundel::collectives::shm {

/// Moves data between each pair of a host's ranks. A pair shares two buffers and holds one each: fill yours,
/// call swap(), read what the peer has written, and write the next piece into that same buffer.
///
/// So a cache line carries data each time it moves between cores. With a buffer for each direction, every
/// line also makes an empty trip back, which takes up to 2.7 times as long.
class ExchangeBuffers {
 public:
  /// A pair has at most `longest` bytes to move in each direction, which is the same on all ranks. `stores`
  /// is for what is taken.
  ExchangeBuffers(LocalGroup& local, size_t longest, Stores stores)
      : local_(local), capacity_(capacity_for(local, longest)), stores_(stores) {}

  [[nodiscard]] size_t capacity() const { return capacity_; }

  /// The one that this rank holds, of the two that it shares with `peer`.
  [[nodiscard]] std::byte* with(int peer) const {
    const int me = local_.me();
    return swapped_ ? local_.inbox(peer) + offset(peer, me) : local_.outbox() + offset(me, peer);
  }

  /// Collective: hands each buffer to the other rank of its pair. After an odd number of calls, the buffers
  /// are in the peers' inboxes.
  void swap() {
    local_.publish();
    swapped_ = !swapped_;
  }
  // NOLINTNEXTLINE(bugprone-exception-escape): it is no swap of two values.
  [[nodiscard]] LocalGroup::InHeap swap(const LocalGroup::HeapTensors& own) {
    swapped_ = !swapped_;
    return local_.publish(own);
  }

  /// Copies the buffer shared with `peer` to `taken`, and refills it from `put`, both from its byte `at` on.
  void take_and_put(int peer, std::span<std::byte> taken, std::span<const std::byte> put,
                    size_t at = 0) const {
    std::byte* buffer = with(peer) + at;
    const size_t both = std::min(taken.size(), put.size());
    if (both != 0) replace(taken.data(), buffer, put.data(), both, stores_);
    copy_bytes(taken.data() + both, buffer + both, taken.size() - both, stores_);
    copy_bytes(buffer + both, put.data() + both, put.size() - both);
  }

 private:
  // A buffer stays in a core's own cache, and its barrier costs next to nothing.
  static constexpr size_t kMostBytes = size_t{128} << 10;

  // No more than is needed, so that a small operation of many ranks touches few pages.
  [[nodiscard]] static size_t capacity_for(const LocalGroup& local, size_t longest) {
    const size_t room = local.box_bytes() / (local.size() - 1) / kCacheLine * kCacheLine;
    return std::min({kMostBytes, room, round_up(std::max<size_t>(longest, 1), kCacheLine)});
  }

  [[nodiscard]] size_t offset(int owner, int peer) const {
    return (peer < owner ? peer : peer - 1) * capacity_;
  }

  LocalGroup& local_;
  size_t capacity_;
  Stores stores_;
  bool swapped_ = false;
};

}  // namespace roundel::collectives::shm
