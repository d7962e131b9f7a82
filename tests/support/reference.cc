#include "tests/support/reference.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

namespace roundel::tests {
namespace {

using collectives::Operator;
using collectives::Reduction;

template <class T>
T get(const Bytes& values, size_t index) {
  T value{};
  std::memcpy(&value, values.data() + index * sizeof value, sizeof value);
  return value;
}

template <class T>
void set(Bytes& values, size_t index, T value) {
  std::memcpy(values.data() + index * sizeof value, &value, sizeof value);
}

/// A 16-bit floating-point format, from its definition.
struct Half {
  int fraction_bits;

  [[nodiscard]] int bias() const { return (1 << (14 - fraction_bits)) - 1; }
  [[nodiscard]] int infinity() const { return (2 * bias() + 1) << fraction_bits; }

  [[nodiscard]] double decode(uint16_t bits) const {
    const int magnitude = bits & 0x7fff;
    const int exponent = magnitude >> fraction_bits;
    const int fraction = (magnitude & ((1 << fraction_bits) - 1)) + (exponent == 0 ? 0 : 1 << fraction_bits);
    double value = std::ldexp(fraction, std::max(exponent, 1) - bias() - fraction_bits);
    if (magnitude >= infinity()) value = magnitude == infinity() ? HUGE_VAL : std::nan("");
    return bits == magnitude ? value : -value;
  }

  [[nodiscard]] uint16_t encode(double value) const {
    const int sign = std::signbit(value) ? 0x8000 : 0;
    if (std::isnan(value)) return 0x7fff;
    if (std::isinf(value) || value == 0) return sign | (value == 0 ? 0 : infinity());
    const int exponent = std::max(std::ilogb(value), 1 - bias());
    const auto steps =
        static_cast<int>(std::nearbyint(std::ldexp(std::abs(value), fraction_bits - exponent)));
    return sign | std::min(infinity(), ((exponent + bias() - 1) << fraction_bits) + steps);
  }
};

Half half_of(DataType type) { return {type == DataType::kFloat16 ? 10 : 7}; }

/// Calls `visit` with a zero of the integer type.
template <class Visit>
void with_integer(DataType type, Visit visit) {
  switch (type) {
    case DataType::kInt8: return visit(int8_t{});
    case DataType::kUint16: return visit(uint16_t{});
    case DataType::kInt16: return visit(int16_t{});
    case DataType::kUint32: return visit(uint32_t{});
    case DataType::kInt32: return visit(int32_t{});
    case DataType::kUint64: return visit(uint64_t{});
    case DataType::kInt64: return visit(int64_t{});
    default: return visit(uint8_t{});
  }
}

template <class T>
T combine(Operator op, T a, T b) {
  if (op == Operator::kMin || op == Operator::kMax) {
    if (std::isnan(static_cast<double>(b))) return b;
    if (a == b) return std::signbit(static_cast<double>(a)) == (op == Operator::kMin) ? a : b;
    return op == Operator::kMin ? std::min(a, b) : std::max(a, b);
  }
  if constexpr (std::is_integral_v<T>) {
    const auto x = static_cast<uint64_t>(a);  // NOLINT(bugprone-signed-char-misuse): int8 is a number.
    const auto y = static_cast<uint64_t>(b);  // NOLINT(bugprone-signed-char-misuse)
    if (op == Operator::kBitOr || op == Operator::kBitXor)
      return static_cast<T>(op == Operator::kBitOr ? x | y : x ^ y);
    return static_cast<T>(op == Operator::kSum ? x + y : (op == Operator::kProduct ? x * y : x & y));
  } else {
    return op == Operator::kSum ? a + b : a * b;
  }
}

template <class T>
T scale(T value, double factor, uint32_t divisor) {
  if (factor == 1 && divisor == 1) return value;
  const long double exact = factor == 1
                                ? static_cast<long double>(value) / divisor
                                : static_cast<long double>(static_cast<double>(value) * factor / divisor);
  return static_cast<T>(
      std::clamp<long double>(exact, std::numeric_limits<T>::min(), std::numeric_limits<T>::max()));
}

template <class T>
void reduce_element(const Reduction& reduction, const std::vector<Bytes>& inputs, size_t index,
                    Bytes& output) {
  T total{};
  for (const Bytes& input : inputs) {
    T value{};
    if constexpr (std::is_integral_v<T>) {
      value = scale(get<T>(input, index), reduction.prescale, 1);
    } else {
      value = static_cast<T>(read_real(reduction.input, input, index)) * static_cast<T>(reduction.prescale);
    }
    total = &input == inputs.data() ? value : combine(reduction.op, total, value);
  }
  if constexpr (std::is_integral_v<T>) {
    const T result = scale(total, reduction.postscale, reduction.divisor);
    set<T>(output, index, reduction.input == DataType::kBool ? result != 0 : result);
  } else {
    write_real(reduction.output, output, index,
               total * static_cast<T>(reduction.postscale / reduction.divisor));
  }
}

uint64_t mix(uint64_t& state) {
  state = state * 6364136223846793005U + 1442695040888963407U;
  return state >> 33;
}

}  // namespace

bool operator==(const Bytes& left, const Bytes& right) {
  return left.size() == right.size() &&
         (left.empty() || std::memcmp(left.data(), right.data(), left.size()) == 0);
}

std::vector<DataType> all_types() {
  std::vector<DataType> types(collectives::kArithmeticTypes);
  for (size_t i = 0; i < types.size(); ++i) types[i] = static_cast<DataType>(i);
  return types;
}

double read_real(DataType type, const Bytes& values, size_t index) {
  if (type == DataType::kFloat64) return get<double>(values, index);
  if (type == DataType::kFloat32) return get<float>(values, index);
  return half_of(type).decode(get<uint16_t>(values, index));
}

void write_real(DataType type, Bytes& values, size_t index, double value) {
  if (type == DataType::kFloat64) return set(values, index, value);
  if (type == DataType::kFloat32) return set(values, index, static_cast<float>(value));
  set(values, index, half_of(type).encode(value));
}

Bytes sample_values(DataType type, size_t count, uint64_t seed) {
  Bytes values(count * size_of(type));
  for (size_t i = 0; i < count; ++i) {
    const uint64_t random = mix(seed);
    const int value = static_cast<int>(1 + random / 2 % 9) * (random % 2 == 0 ? 1 : -1);
    if (is_floating(type)) {
      write_real(type, values, i, value);
    } else {
      with_integer(type, [&](auto zero) {
        set(values, i, static_cast<decltype(zero)>(type == DataType::kBool ? value > 0 : value));
      });
    }
  }
  return values;
}

Bytes inexact_values(DataType type, size_t count, uint64_t seed) {
  Bytes values(count * size_of(type));
  for (size_t i = 0; i < count; ++i) {
    const double fraction = static_cast<double>(mix(seed) % 1'000'003) / 500'001 - 1;
    const int exponent = static_cast<int>(mix(seed) % 24) - 20;
    write_real(type, values, i, i % 16 == 15 ? fraction * 0 : std::ldexp(fraction, exponent));
  }
  return values;
}

Bytes random_bytes(size_t count, uint64_t seed) {
  Bytes bytes(count);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(mix(seed));
  return bytes;
}

Bytes reference_reduce(const Reduction& reduction, const std::vector<Bytes>& inputs) {
  const size_t count = inputs[0].size() / size_of(reduction.input);
  Bytes output(count * size_of(reduction.output));
  for (size_t i = 0; i < count; ++i) {
    if (reduction.input == DataType::kFloat64) {
      reduce_element<double>(reduction, inputs, i, output);
    } else if (is_floating(reduction.input)) {
      reduce_element<float>(reduction, inputs, i, output);
    } else {
      with_integer(reduction.input,
                   [&](auto zero) { reduce_element<decltype(zero)>(reduction, inputs, i, output); });
    }
  }
  return output;
}

}  // namespace roundel::tests
