#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <limits>
#include <type_traits>

#include "collectives/nccl/pass.h"

// What one GPU thread does in a Pass. Threads share nothing, so the tests run this on the CPU as well.
#ifdef __CUDACC__
#define ROUNDEL_ANYWHERE __host__ __device__ __forceinline__
#define ROUNDEL_UNROLL _Pragma("unroll")
#else
#define ROUNDEL_ANYWHERE inline
#define ROUNDEL_UNROLL
#endif

namespace roundel::collectives::nccl {
namespace pass_body {

// Bare bits, so that a row of them moves as one.
struct Float16 {
  uint16_t bits;
};
struct Bfloat16 {
  uint16_t bits;
};

template <class T>
using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class T>
ROUNDEL_ANYWHERE Real<T> to_real(T value) {
  if constexpr (std::is_same_v<T, Float16>) {
    return __half2float(__half(__half_raw{value.bits}));
  } else if constexpr (std::is_same_v<T, Bfloat16>) {
    return __bfloat162float(__nv_bfloat16(__nv_bfloat16_raw{value.bits}));
  } else {
    return value;
  }
}

template <class T>
ROUNDEL_ANYWHERE T from_real(Real<T> value) {
  if constexpr (std::is_same_v<T, Float16>) {
    return {static_cast<__half_raw>(__float2half_rn(value)).x};
  } else if constexpr (std::is_same_v<T, Bfloat16>) {
    return {static_cast<__nv_bfloat16_raw>(__float2bfloat16_rn(value)).x};
  } else {
    return value;
  }
}

template <class T>
inline constexpr T kLargest = std::numeric_limits<T>::max();
template <class T>
inline constexpr T kSmallest = std::numeric_limits<T>::min();
template <class T>
inline constexpr T kInfinity = std::numeric_limits<T>::infinity();

template <class T>
ROUNDEL_ANYWHERE T identity(Operator op) {
  const bool is_min = op == Operator::kMin;
  if constexpr (std::is_integral_v<T>) {
    if (is_min || op == Operator::kMax) return is_min ? T{kLargest<T>} : T{kSmallest<T>};
    if (op == Operator::kBitAnd) return static_cast<T>(-1);
    return op == Operator::kProduct ? 1 : 0;
  } else {
    if (is_min || op == Operator::kMax) return from_real<T>(is_min ? +kInfinity<float> : -kInfinity<float>);
    return from_real<T>(op == Operator::kProduct ? 1 : 0);
  }
}

/// With the same results as the CPU's kernels.
template <class T>
class Scale {
 public:
  ROUNDEL_ANYWHERE explicit Scale(const Pass& pass)
      : factor_(pass.factor), divisor_(pass.divisor), real_(static_cast<Real<T>>(factor_ / divisor_)) {}

  ROUNDEL_ANYWHERE T operator()(T value) const {
    if constexpr (std::is_integral_v<T>) {
      using Wide = std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>;
      if (factor_ == 1) return static_cast<T>(static_cast<Wide>(value) / Wide{divisor_});
      const double scaled = static_cast<double>(value) * factor_ / divisor_;
      if (scaled >= static_cast<double>(kLargest<T>)) return kLargest<T>;
      return scaled > static_cast<double>(kSmallest<T>) ? static_cast<T>(scaled) : T{kSmallest<T>};
    } else {
      return from_real<T>(to_real(value) * real_);
    }
  }

 private:
  double factor_;
  uint32_t divisor_;
  Real<T> real_;
};

template <class T, size_t Count>
struct alignas(Pass::kAccessBytes) Row {
  T values[Count];
};

template <class From, class To, bool Scales>
ROUNDEL_ANYWHERE void run(const Pass& pass, uint64_t start, uint64_t stride) {
  using Narrow = std::conditional_t<(sizeof(From) < sizeof(To)), From, To>;
  constexpr size_t kCount = Pass::kAccessBytes / sizeof(Narrow);
  const Scale<Narrow> scale(pass);
  const auto convert = [&](From value) {
    const auto narrow = static_cast<Narrow>(value);
    return static_cast<To>(Scales ? scale(narrow) : narrow);
  };

  uint32_t at = 0;
  for (uint32_t last = pass.size - 1; at < last;) {
    const uint32_t middle = (at + last) / 2;
    if (pass.segments[middle].end_chunk > start) {
      last = middle;
    } else {
      at = middle + 1;
    }
  }
  for (uint64_t chunk = start; chunk < pass.segments[pass.size - 1].end_chunk; chunk += stride) {
    while (pass.segments[at].end_chunk <= chunk) ++at;
    const Pass::Segment& segment = pass.segments[at];
    const uint64_t first = (chunk - (at == 0 ? 0 : pass.segments[at - 1].end_chunk)) * kCount;
    const uint64_t count = segment.count - first < kCount ? segment.count - first : kCount;
    To* to = reinterpret_cast<To*>(segment.to) + first;
    if (segment.from == nullptr) {
      for (uint64_t i = 0; i < count; ++i) to[i] = identity<To>(pass.op);
      continue;
    }
    const From* from = reinterpret_cast<const From*>(segment.from) + first;
    const auto addresses = reinterpret_cast<uintptr_t>(from) | reinterpret_cast<uintptr_t>(to);
    if (count < kCount || addresses % Pass::kAccessBytes != 0) {
      for (uint64_t i = 0; i < count; ++i) to[i] = convert(from[i]);
      continue;
    }
    const auto read = *reinterpret_cast<const Row<From, kCount>*>(from);
    Row<To, kCount> written;
    ROUNDEL_UNROLL
    for (size_t i = 0; i < kCount; ++i) written.values[i] = convert(read.values[i]);
    *reinterpret_cast<Row<To, kCount>*>(to) = written;
  }
}

/// For a pass with `sources`, which has one segment.
ROUNDEL_ANYWHERE void combine_bits(const Pass& pass, uint64_t start, uint64_t stride) {
  const Pass::Segment& segment = pass.segments[0];
  for (uint64_t chunk = start; chunk < segment.end_chunk; chunk += stride) {
    const uint64_t first = chunk * Pass::kAccessBytes;
    for (uint64_t at = first; at < first + Pass::kAccessBytes && at < segment.count; ++at) {
      const uint8_t* from = reinterpret_cast<const uint8_t*>(segment.from) + at;
      uint8_t bits = *from;
      for (uint32_t source = 1; source < pass.sources; ++source) {
        const uint8_t next = from[source * pass.stride];
        if (pass.op == Operator::kBitAnd) bits &= next;
        if (pass.op == Operator::kBitOr) bits |= next;
        if (pass.op == Operator::kBitXor) bits ^= next;
      }
      reinterpret_cast<uint8_t*>(segment.to)[at] = bits;
    }
  }
}

/// Calls `visit` with a value of each of the pass's two element types.
template <class Visit>
ROUNDEL_ANYWHERE void with_types(const Pass& pass, Visit visit) {
  switch (pass.from) {
    case DataType::kUint16: return visit(uint16_t{}, uint32_t{});
    case DataType::kInt16: return visit(int16_t{}, int32_t{});
    case DataType::kUint32:
      return pass.to == pass.from ? visit(uint32_t{}, uint32_t{}) : visit(uint32_t{}, uint16_t{});
    case DataType::kInt32:
      return pass.to == pass.from ? visit(int32_t{}, int32_t{}) : visit(int32_t{}, int16_t{});
    case DataType::kInt8: return visit(int8_t{}, int8_t{});
    case DataType::kUint64: return visit(uint64_t{}, uint64_t{});
    case DataType::kInt64: return visit(int64_t{}, int64_t{});
    case DataType::kFloat16: return visit(Float16{}, Float16{});
    case DataType::kBfloat16: return visit(Bfloat16{}, Bfloat16{});
    case DataType::kFloat32: return visit(float{}, float{});
    case DataType::kFloat64: return visit(double{}, double{});
    default: return visit(uint8_t{}, uint8_t{});
  }
}

}  // namespace pass_body

/// Does chunks `start`, `start + stride` and so on, of a pass that has some.
ROUNDEL_ANYWHERE void run_pass(const Pass& pass, uint64_t start, uint64_t stride) {
  if (pass.sources != 0) return pass_body::combine_bits(pass, start, stride);
  pass_body::with_types(pass, [&](auto from, auto to) {
    if (pass.factor == 1 && pass.divisor == 1) {
      pass_body::run<decltype(from), decltype(to), false>(pass, start, stride);
    } else {
      pass_body::run<decltype(from), decltype(to), true>(pass, start, stride);
    }
  });
}

}  // namespace roundel::collectives::nccl
