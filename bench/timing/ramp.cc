#include "ramp.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>

#include "common/concat.h"

namespace timing {
namespace {

constexpr size_t kPeriod = 1021;

// Sums of three ranks or more are rounded, once for each run in place.
constexpr float kTolerance = 1e-4F;

}  // namespace

void fill_ramp(std::span<float> values, float step) {
  for (size_t start = 0; start < values.size(); start += kPeriod) {
    const int length = static_cast<int>(std::min(kPeriod, values.size() - start));
    for (int i = 0; i < length; ++i) values[start + i] = step * static_cast<float>(i + 1);
  }
}

size_t count_wrong(std::span<const float> values, float step) {
  size_t right = 0;
  for (size_t start = 0; start < values.size(); start += kPeriod) {
    const int length = static_cast<int>(std::min(kPeriod, values.size() - start));
    int right_here = 0;
    for (int i = 0; i < length; ++i) {
      right_here +=
          std::abs(values[start + i] / (step * static_cast<float>(i + 1)) - 1) <= kTolerance ? 1 : 0;
    }
    right += right_here;
  }
  return values.size() - right;
}

void spoil(std::span<float> values) { std::ranges::fill(values, std::numeric_limits<float>::quiet_NaN()); }

void require_none_wrong(size_t wrong, size_t count, int rank) {
  if (wrong == 0) return;
  throw std::runtime_error(
      roundel::concat("wrong result: ", wrong, " of ", count, " elements on rank ", rank));
}

}  // namespace timing
