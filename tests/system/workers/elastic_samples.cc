// An elastic job with exact state: it counts how often each sample has been in a committed step. What it
// prints at its end does not depend on the job's size, or on what befell it.
//
// Arguments are NAME=VALUE:
//   epochs     how many to run
//   until      go on beyond them, to the end of an epoch, until this file exists
//   gate       a newcomer waits for this file, between init and its first collective
//   step_us    pause in each step
//   every      steps between two commits
//   ballast    more state, in MB
//   pair       1 makes a process set of the first two ranks, and uses it while it lasts
//   ask        rank 0 removes this file after a step, having written the job's size to the file "size"
//   wrong      1 makes rank 1 bring a tensor of another shape in the tenth step
//   exits      1 makes every rank call exit(0) after the tenth step
//
// The first real-time signal makes it hang, the second exit with 0, and the third fail its next save.
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <roundel/elastic.hpp>
#include <thread>

namespace {

constexpr uint64_t kSamples = 1003;
constexpr size_t kBatch = 24;

volatile std::sig_atomic_t fails_to_save = 0;

void fall_sick(int number) {
  while (number == SIGRTMIN) ::pause();
  if (number == SIGRTMIN + 1) ::_exit(0);
  fails_to_save = 1;
}

class Job {
 public:
  explicit Job(std::map<std::string, std::string> settings)
      : settings_(std::move(settings)), ballast_(number("ballast") * 1'000'000) {
    state_.track("seen", seen_);
    state_.track("step", roundel::Tensor::scalar(step_));
    state_.track("digest", roundel::Tensor::scalar(digest_));
    state_.track("ballast", ballast_);
    state_.track(
        "epochs", [this] { return fails_to_save != 0 ? throw std::runtime_error("no room") : epochs_; },
        [this](std::string_view saved) { epochs_ = saved; });
    state_.on_missing([this](const std::string& /*name*/, const roundel_tensor& wanted) {
      lazy_.resize(wanted.shape[0]);
      return roundel::Tensor(lazy_);
    });
    state_.on_reset(
        [this] { std::cout << "reset to rank " << job_.rank() << " of " << job_.size() << std::endl; });
    if (number("pair") != 0) pair_ = job_.add_process_set({0, 1});
  }

  void run() {
    std::cout << "planned as rank " << job_.rank() << " of " << job_.size() << " in slot "
              << job_.local_rank() << std::endl;
    const char* role = std::getenv("ROUNDEL_ROLE");
    while (role != nullptr && role == std::string("newcomer") && !is_there("gate")) pause(10'000);
    if (!state_.run([this] { train(); })) {
      std::cout << "dismissed" << std::endl;
    } else if (job_.rank() == 0) {
      const bool once_per_epoch =
          std::ranges::count(seen_, sampler_.epoch()) == kSamples && epochs_.size() == sampler_.epoch();
      const bool is_whole =
          lazy_.at(1) == step_ && (ballast_.empty() || ballast_.back() == static_cast<uint8_t>(step_));
      std::cout << "epochs " << sampler_.epoch() << " digest " << digest_
                << (once_per_epoch && is_whole ? " exact" : " WRONG") << std::endl;
    }
  }

 private:
  [[nodiscard]] uint64_t number(const std::string& name) { return std::stoull("0" + settings_[name]); }
  [[nodiscard]] bool is_there(const std::string& name) {
    return settings_[name].empty() || std::filesystem::exists(settings_[name]);
  }
  static void pause(uint64_t microseconds) {
    std::this_thread::sleep_for(std::chrono::microseconds(microseconds));
  }

  void train() {
    const uint64_t first = step_;
    for (bool done = sampler_.epoch() >= number("epochs") && settings_["until"].empty(); !done;) {
      const bool is_asked = job_.rank() == 0 && !settings_["ask"].empty() && is_there("ask");
      done = take_step();
      if (step_ % std::max<uint64_t>(number("every"), 1) == 0 || done) {
        state_.commit();
      } else {
        state_.check_hosts();
      }
      if (step_ == 10 && number("exits") != 0) std::exit(0);
      if (step_ == first + 1) announce(first);
      if (!is_asked) continue;
      std::ofstream("size") << job_.size();
      std::filesystem::remove(settings_["ask"]);
    }
  }

  void announce(uint64_t first) {
    std::cout << "running as rank " << job_.rank() << " of " << job_.size() << " from step " << first;
    if (pair_ != 0) std::cout << " with a pair of " << job_.process_set_size(pair_);
    std::cout << std::endl;
  }

  /// Returns whether it was the last.
  bool take_step() {
    const uint64_t epoch = sampler_.epoch();
    const bool is_wrong = number("wrong") != 0 && step_ == 10 && job_.rank() == 1;
    std::vector<uint64_t> counts(kSamples + (is_wrong ? 2 : 1));
    for (const uint64_t sample : sampler_.deal(kBatch)) ++counts[sample];
    const bool ends_epoch = sampler_.epoch() != epoch;
    counts.back() = ends_epoch && job_.rank() == 0 && is_there("until") ? 1 : 0;
    pause(number("step_us"));
    job_.allreduce(counts, counts, {"counts", ROUNDEL_SUM});
    if (pair_ != 0 && job_.process_set_rank(pair_) >= 0) job_.barrier({.process_set = pair_});

    ++step_;
    for (uint64_t sample = 0; sample < kSamples; ++sample) {
      seen_[sample] += counts[sample];
      if (counts[sample] != 0) digest_ = digest_ * 1'000'003 + sample * counts[sample] + step_;
    }
    if (ends_epoch) epochs_ += '.';
    if (!ballast_.empty()) ballast_.back() = static_cast<uint8_t>(step_);
    // As an optimizer's state, it does not exist before the first step.
    if (lazy_.empty()) {
      lazy_.resize(2);
      state_.track("lazy", lazy_);
    }
    lazy_[1] = step_ == 1 ? 1 : lazy_[1] + 1;
    return ends_epoch && counts.back() != 0 && sampler_.epoch() >= number("epochs");
  }

  std::map<std::string, std::string> settings_;
  roundel::Context job_;
  std::vector<uint64_t> seen_ = std::vector<uint64_t>(kSamples);
  std::vector<uint64_t> lazy_;
  std::vector<uint8_t> ballast_;
  std::string epochs_;
  uint64_t step_ = 0;
  uint64_t digest_ = 0;
  int pair_ = 0;
  roundel::State state_{job_};
  roundel::Sampler sampler_{job_, state_, "sampler", kSamples, 7};
};

}  // namespace

int main(int argc, char** argv) try {
  std::map<std::string, std::string> settings;
  for (const std::string& argument : std::vector<std::string>(argv + 1, argv + argc)) {
    settings[argument.substr(0, argument.find('='))] = argument.substr(argument.find('=') + 1);
  }
  for (int sickness = 0; sickness < 3; ++sickness) std::signal(SIGRTMIN + sickness, fall_sick);
  Job(settings).run();
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
