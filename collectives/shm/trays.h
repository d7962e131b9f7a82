#pragma once

#include <algorithm>
#include <span>

#include "collectives/kernels/reduce.h"
#include "collectives/scratch.h"
#include "collectives/shm/node.h"

namespace roundel::collectives::shm {

/// Each two ranks of a host have two trays, and hold one each. They fill them, swap them, and put what goes
/// next on the tray that they have just emptied.
///
/// So a cache line carries data each time it moves between cores. With a buffer for each direction, every
/// line also makes an empty trip back, which takes up to 2.7 times as long.
class Trays {
 public:
  explicit Trays(Node& node)
      : node_(node),
        capacity_(std::min(kMostBytes, Node::kBoxBytes / (node.size() - 1) / kCacheLine * kCacheLine)) {}

  [[nodiscard]] size_t capacity() const { return capacity_; }

  /// The one that this rank holds, of the two that it shares with `peer`.
  [[nodiscard]] std::byte* with(int peer) const {
    const int me = node_.me();
    return swapped_ ? node_.inbox(peer) + offset(peer, me) : node_.outbox() + offset(me, peer);
  }

  /// All ranks call it. After an odd number of swaps no tray is in an outbox.
  void swap() {
    node_.publish();
    swapped_ = !swapped_;
  }
  // NOLINTNEXTLINE(bugprone-exception-escape): it is no swap of two values.
  [[nodiscard]] Node::Offers swap(const Node::Offer& offer) {
    swapped_ = !swapped_;
    return node_.publish(offer);
  }

  /// Empties the tray into `taken`, and fills it from `put`, both from its byte `at` on.
  void turn_over(int peer, std::span<std::byte> taken, std::span<const std::byte> put, size_t at = 0) const {
    std::byte* tray = with(peer) + at;
    const size_t both = std::min(taken.size(), put.size());
    if (both != 0) replace(taken.data(), tray, put.data(), both);
    copy_bytes(taken.data() + both, tray + both, taken.size() - both);
    copy_bytes(tray + both, put.data() + both, put.size() - both);
  }

 private:
  // A tray, with its part of the input and of the output, stays in a core's own cache.
  static constexpr size_t kMostBytes = size_t{64} << 10;

  [[nodiscard]] size_t offset(int owner, int peer) const {
    return (peer < owner ? peer : peer - 1) * capacity_;
  }

  Node& node_;
  size_t capacity_;
  bool swapped_ = false;
};

}  // namespace roundel::collectives::shm
