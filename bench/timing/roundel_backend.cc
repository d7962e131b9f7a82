#include <roundel/roundel.hpp>
#include <string>
#include <vector>

#include "backend.h"

namespace timing {
namespace {

/// Hands the library the same buffer each time, as MPI's callers do.
roundel::Output into(std::span<float>& output) {
  const auto provide = [](void* user, size_t, const roundel_tensor*, size_t bytes) -> void* {
    const auto& values = *static_cast<std::span<float>*>(user);
    return bytes == values.size_bytes() ? values.data() : nullptr;
  };
  return roundel::Output({sizeof(roundel_allocator), provide, &output});
}

class RoundelBackend final : public Backend {
 public:
  [[nodiscard]] int rank() const override { return job_.rank(); }
  [[nodiscard]] int size() const override { return job_.size(); }

  [[nodiscard]] std::shared_ptr<float> allocate(size_t count) override {
    const auto buffer = std::make_shared<roundel::SharedBuffer<float>>(job_.allocate<float>(count));
    return {buffer, buffer->data()};
  }

  void allreduce(std::span<const float> input, std::span<float> output) override {
    job_.allreduce(input, output, {.op = ROUNDEL_SUM});
  }

  void allreduce_each(std::span<const std::span<float>> tensors) override {
    while (named_sums_.size() < tensors.size()) {
      named_sums_.push_back({.name = "gradient." + std::to_string(named_sums_.size()), .op = ROUNDEL_SUM});
    }
    std::vector<roundel::Request> requests;
    requests.reserve(tensors.size());
    for (size_t i = 0; i < tensors.size(); ++i) {
      requests.push_back(job_.allreduce_async(tensors[i], tensors[i], named_sums_[i]));
    }
    for (roundel::Request& request : requests) request.wait();
  }

  void broadcast(std::span<float> values) override { job_.broadcast(values, 0); }

  void allgather(std::span<const float> input, std::span<float> output) override {
    job_.allgather(input, into(output));
  }

  void reducescatter(std::span<const float> input, std::span<float> output) override {
    job_.reducescatter(input, output, {.op = ROUNDEL_SUM});
  }

  void alltoall(std::span<const float> input, std::span<float> output) override {
    job_.alltoall(input, into(output));
  }

  void barrier() override { job_.barrier(); }

  [[nodiscard]] double maximum(double value) override {
    job_.allreduce(roundel::Tensor::scalar(value), roundel::Tensor::scalar(value), {.op = ROUNDEL_MAX});
    return value;
  }

 private:
  roundel::Context job_;
  std::vector<roundel::ReduceOptions> named_sums_;
};

}  // namespace

std::unique_ptr<Backend> join_job() { return std::make_unique<RoundelBackend>(); }

}  // namespace timing
