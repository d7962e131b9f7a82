// The integer kernels: plain loops, which the compiler vectorises for each instruction set that Highway
// compiles this file for.
#if defined(ROUNDEL_REDUCE_INTEGERS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef ROUNDEL_REDUCE_INTEGERS_INL_H_
#undef ROUNDEL_REDUCE_INTEGERS_INL_H_
#else
#define ROUNDEL_REDUCE_INTEGERS_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <type_traits>

#include "collectives/kernels/reduce.h"

HWY_BEFORE_NAMESPACE();
namespace roundel::collectives::HWY_NAMESPACE {

template <class T>
void scale_integers(T* values, size_t count, double factor, uint32_t divisor) {
  using Limits = std::numeric_limits<T>;
  if (factor == 1) {
    // Integer division is exact where float64 is not: above 2^53, and for 49 * (1 / 49).
    using Wide = std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>;
    if (divisor == 1) return;
    for (size_t i = 0; i < count; ++i)
      values[i] = static_cast<T>(static_cast<Wide>(values[i]) / Wide{divisor});
    return;
  }
  for (size_t i = 0; i < count; ++i) {
    const double scaled = static_cast<double>(values[i]) * factor / divisor;
    if (scaled >= static_cast<double>(Limits::max())) {
      values[i] = Limits::max();
    } else {
      values[i] = scaled > static_cast<double>(Limits::min()) ? static_cast<T>(scaled) : Limits::min();
    }
  }
}

template <class T>
void combine_integers(Operator op, T* HWY_RESTRICT totals, const T* HWY_RESTRICT next, size_t count) {
  // Unsigned arithmetic wraps, and at this width is not promoted to int.
  using U = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  switch (op) {
    case Operator::kSum:
      for (size_t i = 0; i < count; ++i) totals[i] = static_cast<T>(U(totals[i]) + U(next[i]));
      break;
    case Operator::kProduct:
      for (size_t i = 0; i < count; ++i) totals[i] = static_cast<T>(U(totals[i]) * U(next[i]));
      break;
    case Operator::kMin:
      for (size_t i = 0; i < count; ++i) totals[i] = next[i] < totals[i] ? next[i] : totals[i];
      break;
    case Operator::kMax:
      for (size_t i = 0; i < count; ++i) totals[i] = next[i] > totals[i] ? next[i] : totals[i];
      break;
    case Operator::kBitAnd:
      for (size_t i = 0; i < count; ++i) totals[i] &= next[i];
      break;
    case Operator::kBitOr:
      for (size_t i = 0; i < count; ++i) totals[i] |= next[i];
      break;
    case Operator::kBitXor:
      for (size_t i = 0; i < count; ++i) totals[i] ^= next[i];
      break;
  }
}

template <class T>
void reduce_integers(const Reduction& reduction, Sources sources, size_t count, std::byte* output,
                     std::byte* copy, CacheHints /*hints*/) {
  constexpr size_t kBlock = 4096 / sizeof(T);
  alignas(64) std::array<T, kBlock> totals;
  alignas(64) std::array<T, kBlock> scaled;
  for (size_t at = 0; at < count; at += kBlock) {
    const size_t n = std::min(kBlock, count - at);
    const size_t offset = at * sizeof(T);
    std::memcpy(totals.data(), sources[0] + offset, n * sizeof(T));
    scale_integers(totals.data(), n, reduction.prescale, 1);
    for (const std::byte* source : sources.subspan(1)) {
      const T* next = reinterpret_cast<const T*>(source + offset);
      if (reduction.prescale != 1) {
        std::memcpy(scaled.data(), next, n * sizeof(T));
        scale_integers(scaled.data(), n, reduction.prescale, 1);
        next = scaled.data();
      }
      combine_integers(reduction.op, totals.data(), next, n);
    }
    scale_integers(totals.data(), n, reduction.postscale, reduction.divisor);
    std::memcpy(output + offset, totals.data(), n * sizeof(T));
    if (copy != nullptr) std::memcpy(copy + offset, totals.data(), n * sizeof(T));
  }
}

}  // namespace roundel::collectives::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
