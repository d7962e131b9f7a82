#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>

namespace roundel::collectives::shm {

/// The arrivals at a barrier, in zero-filled shared memory. Neighbouring ranks share a counter, and the last
/// to arrive at one carries its sum up to the next. So a rank touches O(log n) cache lines, most of them one,
/// and nobody has to run again before the last has arrived.
class CombiningTree {
 public:
  static constexpr int kFanIn = 8;

  struct alignas(128) Node {
    std::atomic<uint64_t> word;  ///< Votes in the upper half, arrivals in the lower.
  };

  [[nodiscard]] static size_t nodes_for(int ranks) {
    size_t nodes = 0;
    for (int width = ranks; width > 1; width = parents_of(width)) nodes += parents_of(width);
    return nodes;
  }

  CombiningTree(Node* nodes, int ranks) : nodes_(nodes), ranks_(ranks) {}

  /// The last rank to arrive gets the number of votes. Nobody may arrive again before that.
  [[nodiscard]] std::optional<uint32_t> arrive(int rank, bool vote) const {
    uint32_t votes = vote ? 1 : 0;
    Node* level = nodes_;
    for (int width = ranks_, index = rank; width > 1; width = parents_of(width)) {
      index /= kFanIn;
      const uint64_t own = uint64_t{votes} << 32 | 1;
      const uint64_t sum = level[index].word.fetch_add(own) + own;
      const auto arrivals = static_cast<int>(static_cast<uint32_t>(sum));
      if (arrivals < kFanIn && index * kFanIn + arrivals < width) return std::nullopt;
      level[index].word.store(0, std::memory_order_relaxed);
      votes = sum >> 32;
      level += parents_of(width);
    }
    return votes;
  }

 private:
  [[nodiscard]] static int parents_of(int width) { return (width + kFanIn - 1) / kFanIn; }

  Node* nodes_;
  int ranks_;
};

}  // namespace roundel::collectives::shm
