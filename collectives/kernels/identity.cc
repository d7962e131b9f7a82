#include "collectives/kernels/identity.h"

#include <algorithm>
#include <limits>
#include <stdexcept>

namespace roundel::collectives {
namespace {

template <class T>
void fill(Operator op, size_t count, std::byte* output) {
  using Limits = std::numeric_limits<T>;
  T value = op == Operator::kProduct ? 1 : 0;
  if (op == Operator::kMin) value = Limits::has_infinity ? Limits::infinity() : Limits::max();
  if (op == Operator::kMax) value = Limits::has_infinity ? -Limits::infinity() : Limits::min();
  if (op == Operator::kBitAnd) value = static_cast<T>(-1);
  std::fill_n(reinterpret_cast<T*>(output), count, value);
}

}  // namespace

void fill_identity(DataType type, Operator op, size_t count, std::byte* output) {
  switch (type) {
    case DataType::kBool: return fill<uint8_t>(op == Operator::kMin ? Operator::kProduct : op, count, output);
    case DataType::kUint8: return fill<uint8_t>(op, count, output);
    case DataType::kInt8: return fill<int8_t>(op, count, output);
    case DataType::kUint16: return fill<uint16_t>(op, count, output);
    case DataType::kInt16: return fill<int16_t>(op, count, output);
    case DataType::kUint32: return fill<uint32_t>(op, count, output);
    case DataType::kInt32: return fill<int32_t>(op, count, output);
    case DataType::kUint64: return fill<uint64_t>(op, count, output);
    case DataType::kInt64: return fill<int64_t>(op, count, output);
    case DataType::kFloat32: return fill<float>(op, count, output);
    case DataType::kFloat64: return fill<double>(op, count, output);
    default: throw std::logic_error("a half type is no working type");
  }
}

}  // namespace roundel::collectives
