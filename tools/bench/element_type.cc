#include "element_type.h"

#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

namespace roundel::bench {
namespace {

template <class T>
void store(double value, std::byte* element) {
  const auto converted = static_cast<T>(value);
  std::memcpy(element, &converted, sizeof converted);
}

template <class T>
double load(const std::byte* element) {
  T value;
  std::memcpy(&value, element, sizeof value);
  return static_cast<double>(value);
}

template <class T>
constexpr ElementType native(std::string_view name, roundel_dtype dtype) {
  return {name, dtype, sizeof(T), std::numeric_limits<T>::epsilon(), store<T>, load<T>};
}

/// A 16-bit float with so many bits of fraction. Bits that `store` never gives load as some other value.
template <int kFractionBits>
constexpr ElementType half(std::string_view name, roundel_dtype dtype) {
  constexpr int kBias = (1 << (14 - kFractionBits)) - 1;
  constexpr int kOne = 1 << kFractionBits;
  const auto store_half = [](double value, std::byte* element) {
    if (value == 0) return store<uint16_t>(0, element);
    const int exponent = std::ilogb(value);
    store<uint16_t>((exponent + kBias - 1 + std::ldexp(value, -exponent)) * kOne, element);
  };
  const auto load_half = [](const std::byte* element) {
    const auto bits = static_cast<int>(load<uint16_t>(element));
    return bits == 0 ? 0 : std::ldexp(kOne + bits % kOne, bits / kOne - kBias - kFractionBits);
  };
  return {name, dtype, sizeof(uint16_t), 1.0 / kOne, store_half, load_half};
}

constexpr std::array kTypes = {
    native<uint8_t>("uint8", ROUNDEL_UINT8),
    native<int8_t>("int8", ROUNDEL_INT8),
    native<uint16_t>("uint16", ROUNDEL_UINT16),
    native<int16_t>("int16", ROUNDEL_INT16),
    native<uint32_t>("uint32", ROUNDEL_UINT32),
    native<int32_t>("int32", ROUNDEL_INT32),
    native<uint64_t>("uint64", ROUNDEL_UINT64),
    native<int64_t>("int64", ROUNDEL_INT64),
    half<10>("float16", ROUNDEL_FLOAT16),
    half<7>("bfloat16", ROUNDEL_BFLOAT16),
    native<float>("float32", ROUNDEL_FLOAT32),
    native<double>("float64", ROUNDEL_FLOAT64),
    ElementType{"bool", ROUNDEL_BOOL, 1, 0, store<bool>, load<uint8_t>},
};

}  // namespace

std::span<const ElementType> element_types() { return kTypes; }

}  // namespace roundel::bench
