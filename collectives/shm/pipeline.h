#pragma once

#include <algorithm>

#include "collectives/scratch.h"
#include "collectives/shm/local_group.h"

namespace roundel::collectives::shm {

/// Passes pieces from rank to rank with no barrier. Each rank's inbox is a ring buffer, which it alone
/// writes. Make one after a publish(), on every rank, and let each call advance() equally often.
///
/// Fill slots with memcpy. It takes whole cache lines from their last reader without fetching them, and other
/// stores were seen to take four times as long.
class Pipeline {
 public:
  static constexpr size_t kSlotBytes = size_t{64} << 10;

  /// Whether to pass a tensor along the chain of ranks, if they have_a_core_each(). Each rank then has one
  /// reader, so no cache has to serve them all, and a byte crosses between two sockets of consecutive ranks
  /// once in each direction. But the chain takes a piece per rank to fill, and more copies.
  [[nodiscard]] static bool suits_chain(const LocalGroup& local, size_t bytes) {
    return local.size() > 8 && bytes >= local.size() * kSlotBytes;
  }

  /// The first piece is copied in before anything is copied out, so short tensors want short pieces.
  [[nodiscard]] static size_t piece_bytes(const LocalGroup& local, size_t bytes, bool along_chain) {
    const size_t pieces = along_chain ? 4 * local.size() : 8;
    return std::clamp(round_up(bytes / pieces, kCacheLine), kSlotBytes / 4, kSlotBytes);
  }

  explicit Pipeline(LocalGroup& local)
      : local_(local), first_(local.progress(local.me()).load()), piece_(first_) {}

  /// The present piece, once `from` has written it.
  [[nodiscard]] const std::byte* receive(int from) const {
    local_.await(from, local_.progress(from), piece_ + 1);
    return slot(from);
  }

  /// Where the present piece goes, once the ranks from `first` to `last` have read what was there. They may
  /// include this one.
  [[nodiscard]] std::byte* claim(int first, int last) const {
    for (int reader = first; piece_ - first_ >= kSlots && reader <= last; ++reader)
      local_.await(reader, local_.progress(reader), piece_ - kSlots + 1);
    return slot(local_.me());
  }

  /// This rank has read and written the present piece.
  void advance() {
    local_.alarm().throw_if_raised();
    local_.announce(local_.progress(local_.me()), ++piece_);
  }

  /// Broadcasts one piece. The root calls `fill(slot)`, and every other rank `drain(slot)`.
  template <class Fill, class Drain>
  void spread(int root, bool along_chain, size_t bytes, Fill fill, Drain drain) {
    const int me = local_.me();
    const int last = local_.size() - 1;
    if (me == root) {
      fill(along_chain ? claim(std::max(me - 1, 0), std::min(me + 1, last)) : claim(0, last));
      return advance();
    }
    const int outwards = me > root ? 1 : -1;
    const int next = me + outwards;
    const std::byte* piece = receive(along_chain ? me - outwards : root);
    if (!along_chain || next < 0 || next > last) {
      drain(piece);
      return advance();
    }
    std::byte* own = claim(next, next);
    copy_bytes(own, piece, bytes);
    advance();
    drain(own);
  }

 private:
  static constexpr size_t kSlots = LocalGroup::kSmallestBox / kSlotBytes;

  [[nodiscard]] std::byte* slot(int rank) const {
    return local_.inbox(rank) + (piece_ - first_) % kSlots * kSlotBytes;
  }

  LocalGroup& local_;
  uint64_t first_;
  uint64_t piece_;  ///< Counted over all pipelines of the group.
};

}  // namespace roundel::collectives::shm
