// The values that workloads send: element i is step * (i % 1021 + 1). The period is prime, so a chunk that
// lands in the wrong place shows.
#pragma once

#include <cstddef>
#include <span>

namespace timing {

void fill_ramp(std::span<float> values, float step);

/// Makes every element wrong, whatever is expected.
void spoil(std::span<float> values);

/// How many elements differ from what fill_ramp(values, step) would write, by more than sums are rounded.
[[nodiscard]] size_t count_wrong(std::span<const float> values, float step);

/// Throws unless `wrong` is 0.
void require_none_wrong(size_t wrong, size_t count, int rank);

}  // namespace timing
