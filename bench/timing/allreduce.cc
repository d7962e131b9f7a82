#include "allreduce.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "buffer.h"
#include "ramp.h"

namespace timing {
namespace {

// Each sum in place multiplies the values by the number of ranks. They start near the bottom of float's
// normal range and end below its top, since subnormal and infinite values may take other paths through a
// processor.
constexpr float kUnit = 0x1p-120F;
constexpr double kDoublingsAllowed = 200;

/// Tensor t of rank r starts as a ramp of step (t + 1) * (r + 1) * kUnit.
class Allreduce final : public Workload {
 public:
  Allreduce(Backend& backend, size_t count, AllreduceForm form, size_t tensors)
      : backend_(backend), in_place_(form.in_place) {
    const auto allocate = [&] {
      return buffers_.emplace_back(form.library_buffers ? Buffer(count, backend) : Buffer(count)).values();
    };
    for (size_t t = 0; t < tensors; ++t) {
      outputs_.push_back(allocate());
      inputs_.push_back(in_place_ ? outputs_.back() : allocate());
    }
  }

  [[nodiscard]] size_t buffer_bytes() const override { return buffers_.size() * outputs_[0].size_bytes(); }

  // The same for all forms, so that they differ in nothing else.
  [[nodiscard]] size_t longest_batch() const override {
    return static_cast<size_t>(kDoublingsAllowed / std::log2(std::max(backend_.size(), 2)));
  }

  void prepare() override {
    if (!in_place_) std::ranges::for_each(outputs_, spoil);
    rewrite(1);
  }

  void rewrite(float scale) override {
    unit_ = kUnit * scale;
    for (size_t t = 0; t < inputs_.size(); ++t) {
      fill_ramp(inputs_[t], unit_ * static_cast<float>((t + 1) * (backend_.rank() + 1)));
    }
  }

  void run() override {
    if (outputs_.size() == 1) {
      backend_.allreduce(inputs_[0], outputs_[0]);
    } else {
      backend_.allreduce_each(outputs_);
    }
  }

  void verify(size_t runs) const override {
    const double ranks = backend_.size();
    const double first_sum = unit_ * ranks * (ranks + 1) / 2;
    const double growth = in_place_ ? std::pow(ranks, runs - 1) : 1;
    size_t wrong = 0;
    for (size_t t = 0; t < outputs_.size(); ++t) {
      wrong += count_wrong(outputs_[t], static_cast<float>(first_sum * growth * static_cast<double>(t + 1)));
    }
    require_none_wrong(wrong, outputs_.size() * outputs_[0].size(), backend_.rank());
  }

 private:
  Backend& backend_;
  bool in_place_;
  float unit_ = kUnit;
  std::vector<Buffer> buffers_;
  std::vector<std::span<float>> inputs_;
  std::vector<std::span<float>> outputs_;
};

}  // namespace

std::unique_ptr<Workload> make_allreduce(Backend& backend, size_t count, AllreduceForm form) {
  return std::make_unique<Allreduce>(backend, count, form, 1);
}

std::unique_ptr<Workload> make_async_allreduces(Backend& backend, size_t count, size_t tensors) {
  return std::make_unique<Allreduce>(backend, count, AllreduceForm{.in_place = true}, tensors);
}

}  // namespace timing
