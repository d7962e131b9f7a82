#include "allreduce.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <sstream>
#include <stdexcept>

#include "buffer.h"

namespace timing {
namespace {

// Element i of rank r starts as (r + 1) * (i % kPeriod + 1) * kUnit. The period is prime, so a chunk that
// lands in the wrong place shows.
constexpr size_t kPeriod = 1021;

// Each sum in place multiplies the values by the number of ranks. They start near the bottom of float's
// normal range and end below its top, since subnormal and infinite values may take other paths through a
// processor.
constexpr float kUnit = 0x1p-120F;
constexpr double kDoublingsAllowed = 200;

// Sums of three ranks or more are rounded, once for each run in place.
constexpr float kTolerance = 1e-4F;

void fill(std::span<float> values, float step) {
  for (size_t start = 0; start < values.size(); start += kPeriod) {
    const int length = static_cast<int>(std::min(kPeriod, values.size() - start));
    for (int i = 0; i < length; ++i) values[start + i] = step * static_cast<float>(i + 1);
  }
}

/// How many elements differ from what fill(values, step) would write.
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

class Allreduce final : public Workload {
 public:
  Allreduce(Backend& backend, size_t count, bool in_place) : backend_(backend), output_(count) {
    input_ = in_place ? output_.values() : separate_input_.emplace(count).values();
  }

  // The same for both forms, so that they differ in nothing else.
  [[nodiscard]] size_t longest_batch() const override {
    return static_cast<size_t>(kDoublingsAllowed / std::log2(std::max(backend_.size(), 2)));
  }

  void prepare() override {
    if (separate_input_) std::ranges::fill(output_.values(), std::numeric_limits<float>::quiet_NaN());
    fill(input_, kUnit * static_cast<float>(backend_.rank() + 1));
  }

  void run() override { backend_.allreduce(input_, output_.values()); }

  void verify(size_t runs) const override {
    const double ranks = backend_.size();
    const double first_sum = kUnit * ranks * (ranks + 1) / 2;
    const double growth = separate_input_ ? 1 : std::pow(ranks, runs - 1);
    if (const size_t wrong = count_wrong(output_.values(), static_cast<float>(first_sum * growth))) {
      std::ostringstream message;
      message << "wrong result: " << wrong << " of " << input_.size() << " elements on rank "
              << backend_.rank();
      throw std::runtime_error(message.str());
    }
  }

 private:
  Backend& backend_;
  Buffer output_;
  std::optional<Buffer> separate_input_;
  std::span<float> input_;
};

}  // namespace

std::unique_ptr<Workload> allreduce_in_place(Backend& backend, size_t count) {
  return std::make_unique<Allreduce>(backend, count, true);
}

std::unique_ptr<Workload> allreduce_out_of_place(Backend& backend, size_t count) {
  return std::make_unique<Allreduce>(backend, count, false);
}

}  // namespace timing
