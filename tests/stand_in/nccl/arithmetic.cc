#include "tests/stand_in/nccl/arithmetic.h"

#include <cmath>
#include <cstdint>
#include <type_traits>

namespace roundel::stand_in {
namespace {

template <class Visit>
void with_type(ncclDataType_t type, Visit visit) {
  switch (type) {
    case ncclInt8: return visit(int8_t{});
    case ncclUint8: return visit(uint8_t{});
    case ncclInt32: return visit(int32_t{});
    case ncclUint32: return visit(uint32_t{});
    case ncclInt64: return visit(int64_t{});
    case ncclUint64: return visit(uint64_t{});
    case ncclFloat16: return visit(__half{});
    case ncclBfloat16: return visit(__nv_bfloat16{});
    case ncclFloat32: return visit(float{});
    case ncclFloat64: return visit(double{});
    default: return;
  }
}

template <class T>
T combine(ncclRedOp_t op, T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    if (op == ncclMin || op == ncclMax) return (a < b) == (op == ncclMin) ? a : b;
    return static_cast<T>(op == ncclProd ? uint64_t(a) * uint64_t(b) : uint64_t(a) + uint64_t(b));
  } else {
    using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;
    const auto x = static_cast<Real>(a);
    const auto y = static_cast<Real>(b);
    if (op == ncclMin || op == ncclMax)
      return static_cast<T>(op == ncclMin ? std::fmin(x, y) : std::fmax(x, y));
    return static_cast<T>(op == ncclProd ? x * y : x + y);
  }
}

}  // namespace

size_t size_of(ncclDataType_t type) {
  size_t size = 0;
  with_type(type, [&](auto zero) { size = sizeof zero; });
  return size;
}

void reduce(ncclDataType_t type, ncclRedOp_t op, std::span<const std::byte* const> sources, size_t first,
            size_t count, std::byte* output) {
  const size_t ranks = sources.size();
  with_type(type, [&]<class T>(T /*zero*/) {
    for (size_t i = 0; i < count; ++i) {
      T total{};
      for (size_t hop = 0; hop < ranks; ++hop) {
        const T value = reinterpret_cast<const T*>(sources[(first + hop) % ranks])[i];
        total = hop == 0 ? value : combine(op, total, value);
      }
      reinterpret_cast<T*>(output)[i] = total;
    }
  });
}

}  // namespace roundel::stand_in
