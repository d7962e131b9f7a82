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

}  // namespace roundel::collectives
