#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

// The types of elements, and what combines them. nvcc compiles this file too, as C++17.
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
  kComplex64,
  kComplex128,
  kFloat8E4m3,
  kFloat8E5m2,
};
inline constexpr int kDataTypes = 17;
/// So many come first that kernels compute with. The others are moved, or reduced as their components.
inline constexpr int kArithmeticTypes = 13;

// Inside the function, every call would build this on the stack.
inline constexpr std::array<uint8_t, kDataTypes> kElementSizes{1, 1, 2, 2, 4, 4,  8, 8, 2,
                                                               2, 4, 8, 1, 8, 16, 1, 1};

[[nodiscard]] constexpr size_t size_of(DataType type) { return kElementSizes[static_cast<size_t>(type)]; }

[[nodiscard]] constexpr bool is_floating(DataType type) {
  return type >= DataType::kFloat16 && type <= DataType::kFloat64;
}

/// The type of a complex number's two parts. Any other type is its own component.
[[nodiscard]] constexpr DataType component_type(DataType type) {
  if (type == DataType::kComplex64) return DataType::kFloat32;
  return type == DataType::kComplex128 ? DataType::kFloat64 : type;
}

/// The type in which partial results are kept.
[[nodiscard]] constexpr DataType working_type(DataType type) {
  return type == DataType::kFloat16 || type == DataType::kBfloat16 ? DataType::kFloat32 : type;
}

/// On bool, sum and max mean "any", and product and min mean "all". The bitwise ones are for integers.
enum class Operator : uint8_t { kSum, kMin, kMax, kProduct, kBitAnd, kBitOr, kBitXor };

[[nodiscard]] constexpr bool is_bitwise(Operator op) { return op >= Operator::kBitAnd; }

}  // namespace roundel::collectives
