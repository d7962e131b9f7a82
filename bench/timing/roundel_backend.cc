#include <roundel/roundel.hpp>

#include "backend.h"

namespace timing {
namespace {

class RoundelBackend final : public Backend {
 public:
  [[nodiscard]] int rank() const override { return job_.rank(); }
  [[nodiscard]] int size() const override { return job_.size(); }

  void allreduce(std::span<const float> input, std::span<float> output) override {
    job_.allreduce(input, output, {.op = ROUNDEL_SUM});
  }

  void barrier() override { job_.barrier(); }

  [[nodiscard]] double maximum(double value) override {
    job_.allreduce(roundel::Tensor::scalar(value), roundel::Tensor::scalar(value), {.op = ROUNDEL_MAX});
    return value;
  }

 private:
  roundel::Context job_;
};

}  // namespace

std::unique_ptr<Backend> join_job() { return std::make_unique<RoundelBackend>(); }

}  // namespace timing
