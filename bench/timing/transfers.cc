#include "transfers.h"

#include <cstring>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "buffer.h"
#include "ramp.h"

namespace timing {
namespace {

constexpr size_t kLongestBatch = 200;

using Call = std::function<void(std::span<const float> input, std::span<float> output)>;
/// The step of each block's ramp.
using Steps = std::vector<float>;

/// An operation that turns blocks of input into blocks of output. Either side may have none.
class Transfer final : public Workload {
 public:
  Transfer(int rank, size_t block, Steps sent, Steps expected, Call call)
      : rank_(rank),
        block_(block),
        sent_(std::move(sent)),
        expected_(std::move(expected)),
        call_(std::move(call)) {
    if (!sent_.empty()) input_ = input_buffer_.emplace(block * sent_.size()).values();
    output_ = expected_.empty() ? input_ : output_buffer_.emplace(block * expected_.size()).values();
  }

  [[nodiscard]] size_t buffer_bytes() const override {
    return (sent_.size() + expected_.size()) * block_ * sizeof(float);
  }

  [[nodiscard]] size_t longest_batch() const override { return kLongestBatch; }

  void prepare() override {
    if (!expected_.empty()) spoil(output_);
    rewrite(1);
  }

  void rewrite(float scale) override {
    scale_ = scale;
    for (size_t i = 0; i < sent_.size(); ++i) fill_ramp(input_.subspan(i * block_, block_), scale * sent_[i]);
  }

  void run() override { call_(input_, output_); }

  void verify(size_t /*runs*/) const override {
    const Steps& steps = expected_.empty() ? sent_ : expected_;
    size_t wrong = 0;
    for (size_t i = 0; i < steps.size(); ++i)
      wrong += count_wrong(output_.subspan(i * block_, block_), scale_ * steps[i]);
    require_none_wrong(wrong, output_.size(), rank_);
  }

 private:
  int rank_;
  size_t block_;
  Steps sent_;
  Steps expected_;
  Call call_;
  float scale_ = 1;
  std::optional<Buffer> input_buffer_;
  std::optional<Buffer> output_buffer_;
  std::span<float> input_;
  std::span<float> output_;  // The input, where nothing is to arrive.
};

Steps for_each_rank(const Backend& backend, const std::function<int(int rank)>& step) {
  Steps steps(backend.size());
  for (int rank = 0; rank < backend.size(); ++rank) steps[rank] = static_cast<float>(step(rank));
  return steps;
}

std::unique_ptr<Workload> in_blocks(Backend& backend, size_t count, Steps sent, Steps expected,
                                    void (Backend::*operation)(std::span<const float>, std::span<float>)) {
  return std::make_unique<Transfer>(backend.rank(), (count + backend.size() - 1) / backend.size(),
                                    std::move(sent), std::move(expected),
                                    std::bind_front(operation, &backend));
}

}  // namespace

std::unique_ptr<Workload> make_broadcast(Backend& backend, size_t count) {
  const bool root = backend.rank() == 0;
  return std::make_unique<Transfer>(backend.rank(), count, root ? Steps{1} : Steps{},
                                    root ? Steps{} : Steps{1},
                                    [&backend](auto, auto output) { backend.broadcast(output); });
}

std::unique_ptr<Workload> make_allgather(Backend& backend, size_t count) {
  const Steps all = for_each_rank(backend, [](int rank) { return rank + 1; });
  return in_blocks(backend, count, {all[backend.rank()]}, all, &Backend::allgather);
}

std::unique_ptr<Workload> make_reducescatter(Backend& backend, size_t count) {
  const int own = backend.rank() + 1;
  const int sum_over_ranks = backend.size() * (backend.size() + 1) / 2;
  return in_blocks(backend, count, for_each_rank(backend, [&](int to) { return own * (to + 1); }),
                   {static_cast<float>(sum_over_ranks * own)}, &Backend::reducescatter);
}

std::unique_ptr<Workload> make_alltoall(Backend& backend, size_t count) {
  const auto step = [&](int from, int to) { return from * backend.size() + to + 1; };
  return in_blocks(backend, count, for_each_rank(backend, [&](int to) { return step(backend.rank(), to); }),
                   for_each_rank(backend, [&](int from) { return step(from, backend.rank()); }),
                   &Backend::alltoall);
}

std::unique_ptr<Workload> make_copy(Backend& backend, size_t count) {
  return std::make_unique<Transfer>(backend.rank(), count, Steps{1}, Steps{1}, [](auto input, auto output) {
    std::memcpy(output.data(), input.data(), input.size_bytes());
  });
}

}  // namespace timing
