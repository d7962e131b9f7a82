#pragma once

#include <span>
#include <vector>

#include "collectives/schedules/pattern.h"
#include "collectives/slices.h"

namespace roundel::collectives::schedules {

/// Cuts a tensor into a tile for each slab and rail, and each tile into blocks. In working memory a tile's
/// blocks are packed one after another. All numbers count elements.
class Tiling {
 public:
  /// Elements that are consecutive both in the tensor and where they are packed.
  struct Run {
    Slice slice;
    size_t in_tile;    ///< Where they are packed.
    size_t in_blocks;  ///< The same, from the first of the blocks that were asked for.
  };

  /// Consecutive tiles, of equal blocks.
  Tiling(size_t count, const Cut& cut, int blocks)
      : rails_(cut.rails), blocks_(blocks), count_(count), even_length_(piece_length(count, cut, blocks)) {}

  /// Block b of each tile is a piece of elements offsets[b] to offsets[b + 1].
  Tiling(std::vector<size_t> offsets, const Cut& cut)
      : rails_(cut.rails), blocks_(static_cast<int>(offsets.size()) - 1), offsets_(std::move(offsets)) {
    starts_.resize(blocks_ + 1);
    for (int block = 0; block < blocks_; ++block)
      starts_[block + 1] = starts_[block] + piece_length(between(offsets_, block, block + 1).count, cut, 1);
  }

  [[nodiscard]] Blocks all() const { return {0, blocks_}; }
  /// The room that they take in working memory.
  [[nodiscard]] size_t length(Blocks blocks) const {
    const int end = blocks.first + blocks.count;
    return (end <= blocks_ ? start(end) : start(blocks_) + start(end - blocks_)) - start(blocks.first);
  }

  /// Calls visit(Run) for those that are not empty.
  template <class Visit>
  void for_each_run(size_t slab, int rail, Blocks blocks, Visit visit) const {
    const size_t tile = slab * rails_ + rail;
    size_t in_blocks = 0;
    for (int first = blocks.first % blocks_, left = blocks.count; left > 0;) {
      const int taken = starts_.empty() ? std::min(left, blocks_ - first) : 1;
      const size_t room = start(first + taken) - start(first);
      const Slice slice = starts_.empty() ? Slice{0, count_}.piece(tile * start(blocks_) + start(first), room)
                                          : between(offsets_, first, first + 1).piece(tile * room, room);
      if (slice.count != 0) visit(Run{slice, start(first), in_blocks});
      in_blocks += room;
      left -= taken;
      first = first + taken == blocks_ ? 0 : first + taken;
    }
  }

 private:
  /// Long pieces begin at a cache line, whatever the type.
  [[nodiscard]] static size_t piece_length(size_t count, const Cut& cut, int blocks) {
    const size_t length = divide_up(count, cut.slabs * cut.rails * blocks);
    return length < 64 * kCacheLine ? length : round_up(length, kCacheLine);
  }

  [[nodiscard]] size_t start(int block) const {
    return starts_.empty() ? block * even_length_ : starts_[block];
  }

  int rails_;
  int blocks_;
  size_t count_ = 0;
  size_t even_length_ = 0;
  std::vector<size_t> offsets_;
  std::vector<size_t> starts_;  ///< Of the packed blocks. Empty if they are equal.
};

}  // namespace roundel::collectives::schedules
