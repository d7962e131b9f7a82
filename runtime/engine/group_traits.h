#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <vector>

namespace roundel::runtime {

/// What tells a process set or a named group from the others, and how it behaves. It is the same on all
/// members, apart from `is_destroyed`.
struct GroupTraits {
  uint64_t number = 0;  ///< That of no other in the generation. It is 0 for the set of all ranks.
  uint32_t id = 0;      ///< In reports to the launcher.
  std::string name;     ///< Empty for a process set.
  bool is_ordered = false;
  bool is_reproducible = false;
  std::vector<int> ranks;      ///< Sorted, so that an index is a member of the layout.
  std::vector<int> positions;  ///< Of each member in the order that the program gave. Empty if it is sorted.
  std::atomic<bool> is_destroyed = false;

  [[nodiscard]] int position_of(size_t member) const {
    return positions.empty() ? static_cast<int>(member) : positions[member];
  }
};

}  // namespace roundel::runtime
