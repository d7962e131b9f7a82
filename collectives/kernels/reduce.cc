#include "collectives/kernels/reduce.h"

#include <algorithm>
#include <stdexcept>

// AVX-512, AVX2, NEON and a scalar fallback. Each further set would add to the build's time and gain little.
// The sets are named by what stays, since newer releases add some: among them SSE2, whose float16 is inexact.
#if defined(__x86_64__)
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_SCALAR))
#else
#define HWY_DISABLED_TARGETS (HWY_EMU128 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
#endif
#define HWY_BROKEN_EMU128 1

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "collectives/kernels/reduce.cc"
#include <hwy/foreach_target.h>  // Must come before highway.h.
#include <hwy/highway.h>

#include "collectives/kernels/cache.h"
#include "collectives/kernels/reduce_floats-inl.h"
#include "collectives/kernels/reduce_integers-inl.h"
#include "collectives/scratch.h"

HWY_BEFORE_NAMESPACE();
namespace roundel::collectives::HWY_NAMESPACE {

void reduce_by_type(const Reduction& reduction, Sources sources, size_t count, std::byte* output,
                    std::byte* copy, CacheHints hints) {
  using hwy::bfloat16_t;
  using hwy::float16_t;
  const bool widens = reduction.output == DataType::kFloat32;
  auto* kernel = reduce_floats<float>;
  switch (reduction.input) {
    case DataType::kBool: {
      if (is_bitwise(reduction.op))
        return reduce_integers<uint8_t>(reduction, sources, count, output, copy, hints);
      const bool any = reduction.op == Operator::kSum || reduction.op == Operator::kMax;
      const Reduction logical{DataType::kBool, DataType::kBool, any ? Operator::kMax : Operator::kMin};
      return reduce_integers<uint8_t>(logical, sources, count, output, copy, hints);
    }
    case DataType::kUint8: kernel = reduce_integers<uint8_t>; break;
    case DataType::kInt8: kernel = reduce_integers<int8_t>; break;
    case DataType::kUint16: kernel = reduce_integers<uint16_t>; break;
    case DataType::kInt16: kernel = reduce_integers<int16_t>; break;
    case DataType::kUint32: kernel = reduce_integers<uint32_t>; break;
    case DataType::kInt32: kernel = reduce_integers<int32_t>; break;
    case DataType::kUint64: kernel = reduce_integers<uint64_t>; break;
    case DataType::kInt64: kernel = reduce_integers<int64_t>; break;
    case DataType::kFloat16:
      kernel = widens ? reduce_floats<float16_t, float> : reduce_floats<float16_t>;
      break;
    case DataType::kBfloat16:
      kernel = widens ? reduce_floats<bfloat16_t, float> : reduce_floats<bfloat16_t>;
      break;
    case DataType::kFloat64: kernel = reduce_floats<double>; break;
    case DataType::kFloat32:
      if (reduction.output == DataType::kFloat16) kernel = reduce_floats<float, float16_t>;
      if (reduction.output == DataType::kBfloat16) kernel = reduce_floats<float, bfloat16_t>;
      break;
    default: throw std::logic_error("no kernel computes with this type");
  }
  kernel(reduction, sources, count, output, copy, hints);
}

constexpr size_t kMovedAtOnce = 2 * kCacheLine;

template <Stores How>
HWY_INLINE void move_lines(std::byte* to, const std::byte* from) {
  if constexpr (HWY_TARGET == HWY_SCALAR) {
    copy_bytes(to, from, kMovedAtOnce);
  } else {
    const hn::ScalableTag<uint64_t> d;
    const size_t lanes = hn::Lanes(d);
    for (size_t at = 0; at < kMovedAtOnce / sizeof(uint64_t); at += lanes) {
      const auto vector = hn::LoadU(d, reinterpret_cast<const uint64_t*>(from) + at);
      auto* target = reinterpret_cast<uint64_t*>(to) + at;
      How == Stores::kStreaming ? hn::Stream(vector, d, target) : hn::StoreU(vector, d, target);
    }
  }
}

template <Stores How>
HWY_INLINE void replace_with(std::byte* taken, std::byte* buffer, const std::byte* put, size_t bytes) {
  const WritePrefetcher prefetcher(buffer, bytes);
  size_t at = How == Stores::kStreaming ? std::min(bytes, bytes_to_next_line(taken)) : 0;
  copy_bytes(taken, buffer, at);
  copy_bytes(buffer, put, at);
  for (; bytes - at >= kMovedAtOnce; at += kMovedAtOnce) {
    prefetcher.reach(at, kMovedAtOnce);
    move_lines<How>(taken + at, buffer + at);
    move_lines<Stores::kCached>(buffer + at, put + at);
  }
  copy_bytes(taken + at, buffer + at, bytes - at);
  copy_bytes(buffer + at, put + at, bytes - at);
}

void replace_bytes(std::byte* taken, std::byte* buffer, const std::byte* put, size_t bytes, Stores stores) {
  if (stores == Stores::kCached) return replace_with<Stores::kCached>(taken, buffer, put, bytes);
  replace_with<Stores::kStreaming>(taken, buffer, put, bytes);
  hwy::FlushStream();
}

void stream_bytes(std::byte* to, const std::byte* from, size_t bytes) {
  if (HWY_TARGET == HWY_SCALAR) return copy_bytes(to, from, bytes);
  size_t at = std::min(bytes, bytes_to_next_line(to));
  copy_bytes(to, from, at);
  for (; bytes - at >= kMovedAtOnce; at += kMovedAtOnce) move_lines<Stores::kStreaming>(to + at, from + at);
  copy_bytes(to + at, from + at, bytes - at);
  hwy::FlushStream();
}

}  // namespace roundel::collectives::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace roundel::collectives {

// Highway's own dispatch needs its shared library, which spends 4 ms on calibrating a timer whenever it
// loads.
std::vector<Kernel> supported_kernels() {
  std::vector<Kernel> kernels;
#if HWY_ARCH_X86_64
  const bool avx2 =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw");
  if (avx512)
    kernels.push_back({"AVX-512", HWY_CHOOSE_AVX3(reduce_by_type), HWY_CHOOSE_AVX3(replace_bytes),
                       HWY_CHOOSE_AVX3(stream_bytes)});
  if (avx2)
    kernels.push_back({"AVX2", HWY_CHOOSE_AVX2(reduce_by_type), HWY_CHOOSE_AVX2(replace_bytes),
                       HWY_CHOOSE_AVX2(stream_bytes)});
  std::erase_if(kernels, [](const Kernel& kernel) { return kernel.reduce == nullptr; });
#endif
  kernels.push_back({"baseline", HWY_STATIC_DISPATCH(reduce_by_type), HWY_STATIC_DISPATCH(replace_bytes),
                     HWY_STATIC_DISPATCH(stream_bytes)});
  return kernels;
}

void reduce(const Reduction& reduction, Sources sources, size_t count, std::byte* output, std::byte* copy,
            CacheHints hints) {
  static const auto best = supported_kernels().front().reduce;
  best(reduction, sources, count, output, copy, hints);
}

void replace(std::byte* taken, std::byte* buffer, const std::byte* put, size_t bytes, Stores stores) {
  static const auto best = supported_kernels().front().replace;
  best(taken, buffer, put, bytes, stores);
}

void copy_bytes(std::byte* to, const std::byte* from, size_t bytes, Stores stores) {
  if (stores == Stores::kCached || to == from) return copy_bytes(to, from, bytes);
  static const auto best = supported_kernels().front().stream;
  best(to, from, bytes);
}

}  // namespace roundel::collectives
#endif
