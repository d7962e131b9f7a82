// An elastic job with shards and per-rank state, whose result tests/system/harness/partitioned.py predicts.
//
// Arguments are NAME=VALUE:
//   steps      how many to run
//   until      go on beyond them until this file exists
//   cut        how the table is sharded: rows, columns, twice (by rows, in two replicas) or none
//   noise      1 adds each rank's random numbers, which makes the result depend on the size
//   update     1 makes the changes within an update
//   step_us    pause in each step
//   ballast    more replicated state, in MB
//   mistake    gap, outside, wider, forgets, lonely, collective, draws, throws or lingers
//
// The first real-time signal makes it die in the middle of its next changes, and the second in its next sync.
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <iostream>
#include <map>
#include <roundel/elastic.hpp>
#include <thread>

namespace {

constexpr int64_t kRows = 5;
constexpr int64_t kColumns = 7;

volatile std::sig_atomic_t dies_at = -1;

void die_if_due(int moment) {
  if (dies_at == moment) std::raise(SIGKILL);
}

class Job {
 public:
  explicit Job(std::map<std::string, std::string> settings)
      : settings_(std::move(settings)), weights_(3 + number("ballast") * 125'000) {
    state_.track("weights", weights_);
    state_.track(
        "step", [this] { return std::to_string(step_); },
        [this](std::string_view saved) {
          die_if_due(1);
          step_ = std::stoull(std::string(saved));
        });
    state_.on_join([this] { track_own(); });
    state_.on_new_rank([this] {
      is_new_rank_ = true;
      random_ = job_.rank() + 1;
    });
  }

  void run() {
    if (!state_.run([this] { train(); })) std::cout << "dismissed" << std::endl;
    if (errs("lingers") && job_.rank() == 1) ::pause();
  }

 private:
  [[nodiscard]] uint64_t number(const std::string& name) { return std::stoull("0" + settings_[name]); }
  [[nodiscard]] bool errs(const char* mistake) { return settings_["mistake"] == mistake; }
  [[nodiscard]] uint64_t cell(size_t i) const {
    return (offset_[0] + i / shape_[1]) * kColumns + offset_[1] + i % shape_[1];
  }

  // As torch.chunk, so the last shards may be empty.
  void cut_table() {
    const std::string& cut = settings_["cut"];
    const int pieces = cut == "twice" && job_.size() % 2 == 0 ? job_.size() / 2 : job_.size();
    const size_t axis = cut == "columns" ? 1 : 0;
    shape_ = {kRows, kColumns};
    offset_ = {0, 0};
    counts_table_ = job_.rank() < (cut == "none" ? 1 : pieces);
    if (cut == "none") return;
    const int64_t length = (shape_[axis] + pieces - 1) / pieces;
    offset_[axis] = std::min(length * (job_.rank() % pieces), shape_[axis]);
    shape_[axis] = std::min(length, shape_[axis] - offset_[axis]);
  }

  // All is overwritten, as a model that is built anew would be.
  void track_own() {
    cut_table();
    if (errs("gap") && job_.rank() == 1) --shape_[0];
    if (errs("outside")) offset_[1] = 1;
    table_ = std::vector<uint64_t>(shape_[0] * shape_[1]);
    for (size_t i = 0; i < table_.size(); ++i) table_[i] = cell(i);
    std::ranges::fill(weights_, 0);
    random_ = job_.rank() + 1;
    step_ = 0;
    is_new_rank_ = false;
    const roundel::Tensor table(table_.data(), errs("wider") ? ROUNDEL_INT64 : ROUNDEL_UINT64, shape_);
    if (settings_["cut"] == "none") {
      state_.track("table", table);
    } else if (!errs("forgets")) {
      state_.track_shard("table", table, {kRows, kColumns}, offset_);
    }
    state_.track_per_rank("random", roundel::Tensor::scalar(random_));
  }

  void train() {
    const uint64_t first = step_;
    if (errs("lonely") && job_.rank() == 1) state_.track("lonely", roundel::Tensor::scalar(random_));
    for (;;) {
      std::this_thread::sleep_for(std::chrono::microseconds(number("step_us")));
      random_ = random_ * 6364136223846793005 + 1;
      std::array<uint64_t, 2> sums{number("noise") * random_ * (job_.rank() + 1), 0};
      for (size_t i = 0; counts_table_ && i < table_.size(); ++i) sums[0] += table_[i] * (cell(i) + 1);
      const std::string& until = settings_["until"];
      sums[1] =
          job_.rank() == 0 && step_ >= number("steps") && (until.empty() || std::filesystem::exists(until));
      job_.allreduce(sums, sums, {"sums", ROUNDEL_SUM});
      if (sums[1] != 0) return finish(sums[0]);
      if (number("update") != 0) {
        state_.update([&] { change(sums[0]); });
      } else {
        change(sums[0]);
        state_.commit();
      }
      if (step_ != first + 1) continue;
      std::cout << "running as rank " << job_.rank() << " of " << job_.size() << " from step " << first
                << (is_new_rank_ ? " as a new rank" : "")
                << (roundel_state_is_in_place(state_.get()) != 0 ? " in place" : "") << std::endl;
    }
  }

  void change(uint64_t sum) {
    for (size_t i = 0; i < table_.size(); ++i) table_[i] = table_[i] * 31 + (sum >> 7) + cell(i);
    die_if_due(0);
    if (errs("collective")) job_.barrier();
    if (errs("draws") && step_ >= 3) ++random_;
    if (errs("throws") && step_ == 20 && job_.rank() == 1 &&
        std::getenv("ROUNDEL_ROLE") != std::string("newcomer"))
      throw std::runtime_error("out of memory");
    weights_.back() = weights_.back() * 7 + sum;
    ++step_;
  }

  void finish(uint64_t sum) {
    std::cout << "result " << step_ << ' ' << sum << ' ' << weights_.back() << std::endl;
  }

  std::map<std::string, std::string> settings_;
  roundel::Context job_;
  std::vector<uint64_t> weights_;
  std::vector<uint64_t> table_;
  std::vector<int64_t> shape_;
  std::vector<int64_t> offset_;
  bool counts_table_ = false;
  bool is_new_rank_ = false;
  uint64_t random_ = 0;
  uint64_t step_ = 0;
  roundel::State state_{job_};
};

}  // namespace

int main(int argc, char** argv) try {
  std::map<std::string, std::string> settings;
  for (const std::string& argument : std::vector<std::string>(argv + 1, argv + argc))
    settings[argument.substr(0, argument.find('='))] = argument.substr(argument.find('=') + 1);
  for (int moment = 0; moment < 2; ++moment)
    std::signal(SIGRTMIN + moment, [](int number) { dies_at = number - SIGRTMIN; });
  Job(settings).run();
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
