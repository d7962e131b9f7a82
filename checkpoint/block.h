#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

// Rectangular parts of a tensor, each dense and in row-major order.
namespace roundel::checkpoint {

struct Block {
  std::vector<int64_t> offset;  ///< In the whole tensor.
  std::vector<int64_t> shape;

  [[nodiscard]] size_t count() const;
  auto operator<=>(const Block&) const = default;
};

/// None if they have no element in common.
[[nodiscard]] std::optional<Block> intersect(const Block& one, const Block& other);

/// The number of the element at which `inner` begins in `outer`, if it lies there with no gaps.
[[nodiscard]] std::optional<size_t> start_if_contiguous(const Block& inner, const Block& outer);

/// Copies the elements that the two blocks have in common.
void copy_overlap(std::byte* to, const Block& to_block, const std::byte* from, const Block& from_block,
                  size_t element_bytes);

}  // namespace roundel::checkpoint
