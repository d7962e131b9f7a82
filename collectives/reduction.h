#pragma once

#include "collectives/elements.h"

namespace roundel::collectives {

/// output = operator over (prescale * input), times postscale, over divisor.
///
/// A reduction in several hops is first(), any number of middle(), then last(): scaling and rounding then
/// happen once, as they do in a single hop.
struct Reduction {
  DataType input = DataType::kUint8;
  DataType output = DataType::kUint8;  ///< The same as `input`, or one is the other's working type.
  Operator op = Operator::kSum;
  uint32_t divisor = 1;
  double prescale = 1;
  double postscale = 1;

  [[nodiscard]] constexpr Reduction first() const { return {input, working_type(input), op, 1, prescale, 1}; }
  [[nodiscard]] constexpr Reduction middle() const { return {working_type(input), working_type(input), op}; }
  [[nodiscard]] constexpr Reduction last() const {
    return {working_type(input), output, op, divisor, 1, postscale};
  }

  /// Whether a single source would come out unchanged.
  [[nodiscard]] constexpr bool is_plain() const {
    return input == output && divisor == 1 && prescale == 1 && postscale == 1;
  }

  bool operator==(const Reduction&) const = default;
};

}  // namespace roundel::collectives
