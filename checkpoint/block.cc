#include "checkpoint/block.h"

#include <algorithm>
#include <cstring>

namespace roundel::checkpoint {
namespace {

size_t element_at(const std::vector<int64_t>& position, const Block& block) {
  size_t number = 0;
  for (size_t axis = 0; axis < position.size(); ++axis)
    number = number * block.shape[axis] + (position[axis] - block.offset[axis]);
  return number;
}

/// The first of the axes along which `inner` has no gaps in `outer`.
size_t first_dense_axis(const Block& inner, const Block& outer) {
  size_t axis = inner.shape.size();
  while (axis > 1 && inner.shape[axis - 1] == outer.shape[axis - 1]) --axis;
  return axis == 0 ? 0 : axis - 1;
}

}  // namespace

size_t Block::count() const {
  size_t product = 1;
  for (const int64_t length : shape) product *= length;
  return product;
}

std::optional<Block> intersect(const Block& one, const Block& other) {
  const size_t axes = one.shape.size();
  const auto end_of = [&](size_t axis) {
    return std::min(one.offset[axis] + one.shape[axis], other.offset[axis] + other.shape[axis]);
  };
  for (size_t axis = 0; axis < axes; ++axis) {
    if (end_of(axis) <= std::max(one.offset[axis], other.offset[axis])) return std::nullopt;
  }
  Block common = one;
  for (size_t axis = 0; axis < axes; ++axis) {
    common.offset[axis] = std::max(one.offset[axis], other.offset[axis]);
    common.shape[axis] = end_of(axis) - common.offset[axis];
  }
  return common;
}

std::optional<size_t> start_if_contiguous(const Block& inner, const Block& outer) {
  for (size_t axis = first_dense_axis(inner, outer); axis-- > 0;) {
    if (inner.shape[axis] != 1) return std::nullopt;
  }
  return element_at(inner.offset, outer);
}

void copy_overlap(std::byte* to, const Block& to_block, const std::byte* from, const Block& from_block,
                  size_t element_bytes) {
  const std::optional<Block> common = intersect(to_block, from_block);
  if (!common) return;
  const size_t dense = std::max(first_dense_axis(*common, to_block), first_dense_axis(*common, from_block));
  size_t run = 1;
  for (size_t axis = dense; axis < common->shape.size(); ++axis) run *= common->shape[axis];
  std::vector<int64_t> position = common->offset;
  for (size_t left = common->count() / run; left > 0; --left) {
    std::memcpy(to + element_at(position, to_block) * element_bytes,
                from + element_at(position, from_block) * element_bytes, run * element_bytes);
    for (size_t axis = dense; axis-- > 0;) {
      if (++position[axis] < common->offset[axis] + common->shape[axis]) break;
      position[axis] = common->offset[axis];
    }
  }
}

}  // namespace roundel::checkpoint
