// The floating-point kernels. Highway compiles this file once per instruction set, hence the toggling guard.
#if defined(ROUNDEL_REDUCE_FLOATS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef ROUNDEL_REDUCE_FLOATS_INL_H_
#undef ROUNDEL_REDUCE_FLOATS_INL_H_
#else
#define ROUNDEL_REDUCE_FLOATS_INL_H_
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <type_traits>

#include "collectives/kernels/cache.h"
#include "collectives/kernels/float16.h"
#include "collectives/kernels/reduce.h"

HWY_BEFORE_NAMESPACE();
namespace roundel::collectives::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T, class D>
HWY_INLINE hn::Vec<D> load_widened(D d, const std::byte* base, size_t at) {
  const auto* from = reinterpret_cast<const T*>(base) + at;
  if constexpr (std::is_same_v<T, hwy::bfloat16_t>) {
    const auto bits = hn::LoadU(hn::Rebind<uint16_t, D>(), reinterpret_cast<const uint16_t*>(from));
    return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<D>(), bits)));
  } else if constexpr (std::is_same_v<T, hwy::float16_t>) {
#if HWY_TARGET == HWY_SCALAR
    return hn::Set(d, float16_to_float(*reinterpret_cast<const uint16_t*>(from)));
#else
    return hn::PromoteTo(d, hn::LoadU(hn::Rebind<T, D>(), from));
#endif
  } else {
    return hn::LoadU(d, from);
  }
}

// Highway's own conversions truncate for bfloat16, and for float16 where they are emulated.
template <class T, class D>
HWY_INLINE void store_narrowed(D d, hn::Vec<D> value, std::byte* base, size_t at) {
  auto* to = reinterpret_cast<T*>(base) + at;
  if constexpr (std::is_same_v<T, hwy::bfloat16_t>) {
    const hn::RebindToUnsigned<D> du;
    const hn::Rebind<uint16_t, D> d16;
    const auto bits = hn::BitCast(du, value);
    const auto tie = hn::And(hn::ShiftRight<16>(bits), hn::Set(du, 1));
    const auto rounded =
        hn::IfThenElse(hn::RebindMask(du, hn::IsNaN(value)), hn::Or(bits, hn::Set(du, 0x400000)),
                       hn::Add(hn::Add(bits, tie), hn::Set(du, 0x7fff)));
    const auto high = hn::BitCast(hn::RebindToSigned<D>(), hn::ShiftRight<16>(rounded));
    hn::StoreU(hn::DemoteTo(d16, high), d16, reinterpret_cast<uint16_t*>(to));
  } else if constexpr (std::is_same_v<T, hwy::float16_t>) {
#if HWY_TARGET == HWY_SCALAR
    *reinterpret_cast<uint16_t*>(to) = float_to_float16(hn::GetLane(value));
#else
    const hn::Rebind<T, D> half;
    hn::StoreU(hn::DemoteTo(half, value), half, to);
#endif
  } else {
    hn::StoreU(value, d, to);
  }
}

template <Operator Op, class V>
HWY_INLINE V combine_floats(V a, V b) {
  if constexpr (Op == Operator::kSum) {
    return hn::Add(a, b);
  } else if constexpr (Op == Operator::kProduct) {
    return hn::Mul(a, b);
  } else {
    const auto better = Op == Operator::kMin ? hn::Lt(b, a) : hn::Gt(b, a);
    // -0 counts as less than +0, so that the order of the operands does not show.
    const auto tied = Op == Operator::kMin ? hn::Or(a, b) : hn::And(a, b);
    return hn::IfThenElse(hn::Or(better, hn::IsNaN(b)), b, hn::IfThenElse(hn::Eq(a, b), tied, a));
  }
}

/// Reduces whole groups of `Unroll` vectors from `at` on, and returns where it stopped.
template <class In, class Out, Operator Op, size_t Unroll, class D>
HWY_INLINE size_t reduce_vectors(D d, const Reduction& reduction, Sources sources, size_t at, size_t count,
                                 std::byte* output, std::byte* copy, CacheHints hints) {
  using T = hn::TFromD<D>;
  const size_t lanes = hn::Lanes(d);
  if (count - at < Unroll * lanes) return at;
  const auto prescale = hn::Set(d, static_cast<T>(reduction.prescale));
  const auto postscale = hn::Set(d, static_cast<T>(reduction.postscale / reduction.divisor));
  const WritePrefetcher prefetcher(copy, hints.prefetches_copy ? count * sizeof(Out) : 0);
  for (; count - at >= Unroll * lanes; at += Unroll * lanes) {
    prefetcher.reach(at * sizeof(Out), Unroll * lanes * sizeof(Out));
    std::array<hn::Vec<D>, Unroll> totals;
    for (size_t v = 0; v < Unroll; ++v) {
      totals[v] = hn::Mul(load_widened<In>(d, sources[0], at + v * lanes), prescale);
    }
    for (const std::byte* source : sources.subspan(1)) {
      for (size_t v = 0; v < Unroll; ++v) {
        totals[v] =
            combine_floats<Op>(totals[v], hn::Mul(load_widened<In>(d, source, at + v * lanes), prescale));
      }
    }
    for (size_t v = 0; v < Unroll; ++v) totals[v] = hn::Mul(totals[v], postscale);
    for (size_t v = 0; v < Unroll; ++v) store_narrowed<Out>(d, totals[v], output, at + v * lanes);
    if (copy == nullptr) continue;
    for (size_t v = 0; v < Unroll; ++v) store_narrowed<Out>(d, totals[v], copy, at + v * lanes);
  }
  return at;
}

/// The commonest reduction, with nothing left to decide inside its loop. Returns where it stopped.
template <class T, bool Copies, Stores How>
HWY_INLINE size_t add_pair(const Reduction& reduction, Sources sources, size_t at, size_t count,
                           std::byte* output, std::byte* copy, CacheHints hints) {
  const hn::ScalableTag<T> d;
  const size_t lanes = hn::Lanes(d);
  const auto postscale = hn::Set(d, static_cast<T>(reduction.postscale / reduction.divisor));
  const std::byte* a = sources[0];
  const std::byte* b = sources[1];
  const WritePrefetcher prefetcher(copy, Copies && hints.prefetches_copy ? count * sizeof(T) : 0);
  for (; count - at >= 2 * lanes; at += 2 * lanes) {
    prefetcher.reach(at * sizeof(T), 2 * lanes * sizeof(T));
    const auto low = hn::Mul(hn::Add(load_widened<T>(d, a, at), load_widened<T>(d, b, at)), postscale);
    const auto high =
        hn::Mul(hn::Add(load_widened<T>(d, a, at + lanes), load_widened<T>(d, b, at + lanes)), postscale);
    if constexpr (Copies) {
      store_narrowed<T>(d, low, copy, at);
      store_narrowed<T>(d, high, copy, at + lanes);
    }
    if constexpr (How == Stores::kStreaming) {
      hn::Stream(low, d, reinterpret_cast<T*>(output) + at);
      hn::Stream(high, d, reinterpret_cast<T*>(output) + at + lanes);
    } else {
      store_narrowed<T>(d, low, output, at);
      store_narrowed<T>(d, high, output, at + lanes);
    }
  }
  if constexpr (How == Stores::kStreaming) hwy::FlushStream();
  return at;
}

template <class T>
HWY_INLINE size_t add_pair(const Reduction& reduction, Sources sources, size_t count, std::byte* output,
                           std::byte* copy, CacheHints hints) {
  if (copy == nullptr)
    return add_pair<T, false, Stores::kCached>(reduction, sources, 0, count, output, copy, hints);
  if (hints.output == Stores::kCached || bytes_to_next_line(output) % sizeof(T) != 0)
    return add_pair<T, true, Stores::kCached>(reduction, sources, 0, count, output, copy, hints);
  const size_t head = std::min(count, bytes_to_next_line(output) / sizeof(T));
  reduce_vectors<T, T, Operator::kSum, 1>(hn::CappedTag<T, 1>(), reduction, sources, 0, head, output, copy,
                                          {});
  return add_pair<T, true, Stores::kStreaming>(reduction, sources, head, count, output, copy, hints);
}

template <class In, class Out, Operator Op>
HWY_NOINLINE void reduce_floats_with(const Reduction& reduction, Sources sources, size_t count,
                                     std::byte* output, std::byte* copy, CacheHints hints) {
  using T = std::conditional_t<std::is_same_v<In, double>, double, float>;
  size_t done = 0;
  if constexpr (Op == Operator::kSum && std::is_same_v<In, T> && std::is_same_v<Out, T>) {
    if (sources.size() == 2 && reduction.prescale == 1)
      done = add_pair<T>(reduction, sources, count, output, copy, hints);
  }
  done = reduce_vectors<In, Out, Op, 4>(hn::ScalableTag<T>(), reduction, sources, done, count, output, copy,
                                        hints);
  reduce_vectors<In, Out, Op, 1>(hn::CappedTag<T, 1>(), reduction, sources, done, count, output, copy, {});
}

template <class In, class Out = In>
void reduce_floats(const Reduction& reduction, Sources sources, size_t count, std::byte* output,
                   std::byte* copy, CacheHints hints) {
  auto* kernel = reduce_floats_with<In, Out, Operator::kSum>;
  if (reduction.op == Operator::kMin) kernel = reduce_floats_with<In, Out, Operator::kMin>;
  if (reduction.op == Operator::kMax) kernel = reduce_floats_with<In, Out, Operator::kMax>;
  if (reduction.op == Operator::kProduct) kernel = reduce_floats_with<In, Out, Operator::kProduct>;
  kernel(reduction, sources, count, output, copy, hints);
}

}  // namespace roundel::collectives::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
