#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace roundel::collectives {

enum class DataType : uint8_t {
  kUint8,
  kInt8,
  kUint16,
  kInt16,
  kUint32,
  kInt32,
  kUint64,
  kInt64,
  kFloat16,
  kBfloat16,
  kFloat32,
  kFloat64,
  kBool,
};
inline constexpr int kDataTypes = 13;

[[nodiscard]] constexpr size_t size_of(DataType type) {
  constexpr std::array<uint8_t, kDataTypes> kSizes{1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8, 1};
  return kSizes[static_cast<size_t>(type)];
}

[[nodiscard]] constexpr bool is_floating(DataType type) {
  return type >= DataType::kFloat16 && type <= DataType::kFloat64;
}

/// The type in which partial results are kept.
[[nodiscard]] constexpr DataType working_type(DataType type) {
  return type == DataType::kFloat16 || type == DataType::kBfloat16 ? DataType::kFloat32 : type;
}

/// On bool, sum and max mean "any", and product and min mean "all". kBitAnd is for integers.
enum class Operator : uint8_t { kSum, kMin, kMax, kProduct, kBitAnd };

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
