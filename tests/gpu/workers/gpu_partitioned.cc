// Keeps a partitioned state in GPU memory through the C API, and checks every element at each step. The last
// rank's first worker dies in its fourth step, while the others' kernels wait for it.
//
// usage: gpu_partitioned sharded|in-place
#include <unistd.h>

#include <csignal>
#include <iostream>
#include <memory>
#include <numeric>
#include <roundel/elastic.hpp>

#include "tests/gpu/gpu_memory.h"

namespace {

using namespace roundel::tests;
using roundel::check;

constexpr int64_t kRows = 1001, kColumns = 64;
constexpr int32_t kSteps = 8, kFatalStep = 3, kRankDistance = 1000;

/// Rows on the GPU whose elements count up from `first`, and rise by 1 in each step.
class Ramp {
 public:
  Ramp(const GpuStream& stream, int64_t rows, int64_t first)
      : rows_(rows), first_(first), memory_(stream, rows * kColumns * sizeof(int32_t)), view_(view()) {}

  [[nodiscard]] roundel::Tensor view() const { return memory_.view(ROUNDEL_INT32, {rows_, kColumns}); }
  [[nodiscard]] roundel_tensor tracked() const { return view_.as_output(); }
  void write(int32_t step) const { memory_.write(values(step).data()); }
  [[nodiscard]] bool is_at(int32_t step) const {
    std::vector<int32_t> actual(rows_ * kColumns);
    memory_.read(actual.data());
    return actual == values(step);
  }

 private:
  [[nodiscard]] std::vector<int32_t> values(int32_t step) const {
    std::vector<int32_t> all(rows_ * kColumns);
    std::iota(all.begin(), all.end(), static_cast<int32_t>(first_) + step);
    return all;
  }

  int64_t rows_, first_;
  GpuMemory memory_;
  roundel::Tensor view_;
};

void require(bool condition, const std::string& what) {
  if (!condition) throw std::runtime_error("WRONG RESULT: " + what);
}

void die(void* /*unused*/) { ::kill(::getpid(), SIGKILL); }

class Training {
 public:
  /// Tracks what this rank has at this size, all of it at step 0.
  Training(const roundel::Context& job, const GpuStream& stream, roundel_state* state, bool is_sharded)
      : job_(job),
        stream_(stream),
        state_(state),
        is_sharded_(is_sharded),
        first_row_(kRows * job.rank() / job.size()),
        shard_(stream, kRows * (job.rank() + 1) / job.size() - first_row_, first_row_ * kColumns),
        own_(stream, 1, int64_t{kRankDistance} * job.rank()),
        replicated_(stream, kRows, 0),
        scratch_(stream, kRows, 0) {
    for (const Ramp* ramp : {&shard_, &own_, &replicated_, &scratch_}) ramp->write(0);
    const roundel::Tensor step = roundel::Tensor::scalar(step_);
    const roundel_tensor counter = step.as_output(), shard = shard_.tracked(), own = own_.tracked(),
                         replicated = replicated_.tracked();
    const std::vector<int64_t> whole{kRows, kColumns}, offset{first_row_, 0};
    check(roundel_state_track(state, "step", &counter));
    check(roundel_state_track(state, "replicated", &replicated));
    check(roundel_state_track_per_rank(state, "own", &own));
    if (is_sharded) check(roundel_state_track_shard(state, "shard", &shard, whole.data(), offset.data()));
  }

  void run(bool is_victim) {
    check(roundel_state_sync(state_));
    if (roundel_state_is_new_rank(state_) != 0) own_.write(step_);
    std::cout << "training with " << job_.size() << " from step " << step_ << std::endl;
    while (true) {
      require(replicated_.is_at(step_), "the replicated tensor");
      require(!is_sharded_ || shard_.is_at(step_), "the shard");
      require(own_.is_at(step_), "the rank's own tensor");
      if (step_ == kSteps) return;
      own_.write(step_ + 1);
      if (is_victim && step_ == kFatalStep) check_cuda(cudaLaunchHostFunc(stream_.get(), die, nullptr));
      job_.allreduce(scratch_.view(), scratch_.view(), {.op = ROUNDEL_MAX});
      update();
    }
  }

 private:
  void update() {
    check(roundel_state_begin_update(state_));
    ++step_;
    replicated_.write(step_);
    shard_.write(step_);
    check(roundel_state_end_update(state_, 1));
    require((roundel_state_is_in_place(state_) == 0) == is_sharded_, "the kind of commit");
  }

  const roundel::Context& job_;
  const GpuStream& stream_;
  roundel_state* state_;
  bool is_sharded_;
  int32_t step_ = 0;
  int64_t first_row_;
  Ramp shard_, own_, replicated_, scratch_;
};

}  // namespace

int main(int argc, char** argv) try {
  const bool is_sharded = argc > 1 && argv[1] == std::string("sharded");
  const GpuStream stream;
  const roundel::Context job;
  const char* role = std::getenv("ROUNDEL_ROLE");
  const bool is_victim = job.rank() == job.size() - 1 && (role == nullptr || role != std::string("newcomer"));
  std::unique_ptr<Training> training;  // Its memory outlives the state.
  const roundel::State state(job);
  check(roundel_training_begin());
  while (true) {
    check(roundel_state_join(state.get()));
    training = std::make_unique<Training>(job, stream, state.get(), is_sharded);
    try {
      training->run(is_victim);
      break;
    } catch (const roundel::Error& error) {
      if (error.status() != ROUNDEL_ABORTED && error.status() != ROUNDEL_HOSTS_CHANGED) throw;
    }
  }
  check(roundel_training_end(1));
  std::cout << "done" << std::endl;
  return 0;
} catch (const std::exception& error) {
  std::cout << error.what() << std::endl;
  return 1;
}
