#pragma once

#include <roundel/roundel.h>

#include <cstddef>
#include <span>
#include <vector>

#include "element_type.h"

namespace roundel::bench {

/// The values of an endless tensor. They repeat with a prime period, so a misplaced chunk shows, and are
/// small enough for every type to hold their reduction over any number of ranks.
class Pattern {
 public:
  /// What a rank sends in an operation that only moves data.
  [[nodiscard]] static Pattern sent(const ElementType& type, int rank);
  /// What a rank brings to a reduction, and what that gives.
  [[nodiscard]] static Pattern contributed(const ElementType& type, roundel_reduce_op op, int rank,
                                           int ranks);
  [[nodiscard]] static Pattern reduced(const ElementType& type, roundel_reduce_op op, int ranks);

  void fill(std::span<std::byte> elements) const;
  /// How many elements differ from the pattern's, from its element `first` on.
  [[nodiscard]] size_t count_wrong(std::span<const std::byte> elements, size_t first = 0) const;

 private:
  Pattern(const ElementType& type, const std::vector<double>& period, double tolerance = 0);

  ElementType type_;
  double tolerance_;  // Relative.
  std::vector<std::byte> period_;
};

}  // namespace roundel::bench
