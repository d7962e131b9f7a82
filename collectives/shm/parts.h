#pragma once

#include <algorithm>
#include <span>

#include "collectives/slices.h"

namespace roundel::collectives::shm {

/// Tensors of one type, as if they followed one another in memory.
class Parts {
 public:
  Parts(std::span<const Part> parts, size_t element_size) : parts_(parts), element_size_(element_size) {}

  [[nodiscard]] size_t element_size() const { return element_size_; }
  [[nodiscard]] Slice whole() const { return {0, parts_.back().slice.end()}; }
  [[nodiscard]] size_t bytes() const { return whole().count * element_size_; }
  [[nodiscard]] bool any_in_place() const {
    return std::ranges::any_of(parts_, [](const Part& part) { return part.input == part.output; });
  }

  /// As many of the slice's first elements as lie in one part.
  [[nodiscard]] Part front(Slice slice) const {
    if (slice.count == 0) return {};
    const Part& part = *std::partition_point(
        parts_.begin(), parts_.end() - 1, [&](const Part& each) { return each.slice.end() <= slice.first; });
    const size_t skipped = (slice.first - part.slice.first) * element_size_;
    return {part.input + skipped, part.output + skipped, slice.within(part.slice)};
  }

  /// Calls `visit(run, at)` for runs of at most `longest` elements that lie in one part, and make up the
  /// slice. A run begins `at` elements into the slice.
  template <class Visit>
  void for_each_run(Slice slice, size_t longest, Visit visit) const {
    for (size_t at = 0; at < slice.count;) {
      const Part run = front(slice.piece(at, longest));
      visit(run, at);
      at += run.slice.count;
    }
  }

 private:
  std::span<const Part> parts_;
  size_t element_size_;
};

}  // namespace roundel::collectives::shm
