#pragma once

#include <vector>

#include "bench/simulator/steps.h"

// Group::exchange() is no Schedule, since its messages carry their own lengths. These schedules take its
// steps, along the real exchange_rounds().
namespace roundel::simulator {

/// The digest, the verdict and the length.
inline constexpr size_t kExchangeHeader = 16;

/// Member m keeps elements `kept(m)`.
[[nodiscard]] Schedules reducing_exchange(const Layout& layout, int rounds, const Reduction& reduction,
                                          size_t count, std::function<Slice(int)> kept);

/// As an allgather, which is also a broadcast if one member has bytes, and the bare check if none has.
[[nodiscard]] Schedules gathering_exchange(const Layout& layout, int rounds, std::vector<size_t> offsets);

}  // namespace roundel::simulator
