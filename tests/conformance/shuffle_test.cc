// Every rank makes the same seeded plan of operations, and submits it in an order and at a pace of its own.
#include <deque>
#include <optional>
#include <random>
#include <thread>

#include "tests/conformance/worker.h"

namespace roundel::tests {
namespace {

/// One planned operation, on a set of `ranks`.
class Step {
 public:
  Step(const Context& job, int number, int set, const std::vector<int>& ranks, std::mt19937& plan)
      : job_(job), options_{"step " + std::to_string(number), set}, kind_(plan() % 6) {
    const auto members = static_cast<int64_t>(ranks.size());
    const DataType type = plan() % 2 == 0 ? DataType::kFloat32 : DataType::kInt16;
    const auto width = static_cast<int64_t>(plan() % 8 == 0 ? plan() % affordable(job, 12'000, 3)
                                                            : plan() % affordable(job, 40, 1));
    root_ = ranks[plan() % ranks.size()];
    reduce_options_ = {options_.name, plan() % 2 == 0 ? ROUNDEL_MAX : ROUNDEL_AVERAGE, 1, 1, set};
    const int me = job.process_set_rank(set);
    if (me < 0) return;

    const auto input_of = [&](int rank) { return Values::sample(type, {members, width}, number + rank); };
    input_ = input_of(job.rank());
    if (kind_ == kAllreduce || kind_ == kReducescatter)
      wanted_ = expected_reduction(*input_, number, ranks, members, reduce_options_);
    if (kind_ == kReducescatter) wanted_ = Values{type, input_->shape, wanted_}.rows(me, 1).bytes;
    if (kind_ == kBroadcast) wanted_ = input_of(root_).bytes;
    for (const int rank : ranks) {
      if (kind_ == kAllgather) append(wanted_, input_of(rank).bytes);
      if (kind_ == kAlltoall) append(wanted_, input_of(rank).rows(me, 1).bytes);
    }
    output_ = kind_ == kReducescatter ? input_->rows(0, 1) : *input_;
  }

  [[nodiscard]] bool is_mine() const { return input_.has_value(); }

  [[nodiscard]] Request submit() {
    switch (kind_) {
      case kAllreduce: return job_.allreduce_async(input_->view(), output_.view(), reduce_options_);
      case kReducescatter: return job_.reducescatter_async(input_->view(), output_.view(), reduce_options_);
      case kBroadcast: return job_.broadcast_async(output_.view(), root_, options_);
      case kAllgather: return job_.allgather_async(input_->view(), output_.bytes, options_);
      case kAlltoall: return job_.alltoall_async(input_->view(), output_.bytes, {}, options_);
      default: output_.bytes.clear(); return job_.barrier_async(options_);
    }
  }

  void check() const {
    CAPTURE(options_.name, kind_);
    const bool reduces = kind_ == kAllreduce || kind_ == kReducescatter;
    REQUIRE((reduces ? matches(output_, wanted_, job_.size(), reduce_options_) : output_.bytes == wanted_));
  }

 private:
  enum : uint8_t { kAllreduce, kReducescatter, kBroadcast, kAllgather, kAlltoall };

  const Context& job_;
  Options options_;
  ReduceOptions reduce_options_;
  size_t kind_;
  int root_;
  std::optional<Values> input_;
  Values output_;
  Bytes wanted_;
};

void submit_and_wait(std::span<Step*> steps, uint32_t seed) {
  std::mt19937 pace(seed);
  std::vector<Request> requests;
  for (Step* step : steps) {
    requests.push_back(step->submit());
    // Only to vary the timing: nothing waits for this pause.
    if (pace() % 3 == 0) std::this_thread::sleep_for(std::chrono::microseconds(pace() % 400));
  }
  std::shuffle(requests.begin(), requests.end(), pace);
  for (Request& request : requests) request.wait();
}

TEST_CASE("any order, pace and threshold give the reference's results") {
  const int seed = GENERATE(range(0, 6));
  CAPTURE(seed);
  const Context job(with_fusion_threshold(std::array{0, 3000, -1}[seed % 3]));
  std::vector<std::vector<int>> sets{first_ranks(job.size())};
  if (job.size() > 2) sets.push_back({0, job.size() - 1});
  if (job.size() > 1) sets.emplace_back(sets[0].begin() + 1, sets[0].end());
  for (size_t set = 1; set < sets.size(); ++set)
    REQUIRE(job.add_process_set(sets[set]) == static_cast<int>(set));

  std::mt19937 plan(seed);
  std::deque<Step> steps;
  std::vector<Step*> mine;
  for (int number = 0; number < 90; ++number) {
    const auto set = static_cast<int>(plan() % 2 == 0 ? 0 : plan() % sets.size());
    Step& step = steps.emplace_back(job, number, set, sets[set], plan);
    if (step.is_mine()) mine.push_back(&step);
  }
  std::mt19937 own(seed * 1000 + job.rank());
  std::shuffle(mine.begin(), mine.end(), own);
  {
    const size_t third = mine.size() / 3;
    const std::jthread first(submit_and_wait, std::span(mine).first(third), own());
    const std::jthread second(submit_and_wait, std::span(mine).subspan(third, third), own());
    submit_and_wait(std::span(mine).subspan(2 * third), own());
  }
  for (const Step* step : mine) step->check();
  job.barrier();
}

}  // namespace
}  // namespace roundel::tests
