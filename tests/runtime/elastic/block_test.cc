#include "checkpoint/block.h"

#include <algorithm>
#include <catch2/catch.hpp>
#include <random>

namespace roundel::checkpoint {
namespace {

constexpr int64_t kSide = 4;

/// The number in the whole of each of the block's elements.
std::vector<int32_t> cells_of(const Block& block) {
  std::vector<int32_t> cells{0};
  for (size_t axis = 0; axis < block.shape.size(); ++axis) {
    std::vector<int32_t> finer;
    for (const int32_t cell : cells) {
      for (int64_t i = 0; i < block.shape[axis]; ++i)
        finer.push_back(static_cast<int32_t>(cell * kSide + block.offset[axis] + i));
    }
    cells = finer;
  }
  return cells;
}

TEST_CASE("blocks of any dimensions exchange just the elements that they share") {
  std::mt19937 random(GENERATE(range(0, 2000)));
  const size_t axes = random() % 4;
  const auto draw = [&] {
    Block block;
    for (size_t axis = 0; axis < axes; ++axis) {
      block.shape.push_back(random() % 2 == 0 ? kSide : static_cast<int64_t>(random() % kSide));
      block.offset.push_back(static_cast<int64_t>(random() % (kSide - block.shape.back() + 1)));
    }
    return block;
  };
  const Block to = draw();
  const Block from = draw();
  const std::vector<int32_t> source = cells_of(from);
  std::vector<int32_t> expected = cells_of(to);
  for (int32_t& cell : expected) cell = std::ranges::count(source, cell) != 0 ? cell : -1;
  std::vector<int32_t> target(to.count(), -1);
  copy_overlap(reinterpret_cast<std::byte*>(target.data()), to,
               reinterpret_cast<const std::byte*>(source.data()), from, sizeof(int32_t));
  REQUIRE(target == expected);

  std::erase(expected, -1);
  const std::optional<Block> common = intersect(to, from);
  REQUIRE((common ? cells_of(*common) : std::vector<int32_t>()) == expected);
  if (!common) return;
  const auto run = std::ranges::search(source, expected);
  REQUIRE(start_if_contiguous(*common, from) ==
          (run.empty() ? std::nullopt : std::optional<size_t>(run.begin() - source.begin())));
}

}  // namespace
}  // namespace roundel::checkpoint
