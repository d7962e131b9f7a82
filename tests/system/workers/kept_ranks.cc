// An elastic job with a partitioned state, whose every step uses each kind of transport and checks the
// results. A rank's own entry says which rank made it, so a worker notices if it is given another's.
//
// usage: kept_ranks UNTIL
// It trains until that file exists. SIGUSR1 makes it hang outside the library, as in a wait of Gloo's.
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <iostream>
#include <roundel/elastic.hpp>
#include <thread>

namespace {

// Too many to travel with a digest or an offer.
constexpr size_t kCount = 20'000;

volatile std::sig_atomic_t hangs = 0;

class Job {
 public:
  explicit Job(std::string until) : until_(std::move(until)) {
    state_.track("step", roundel::Tensor::scalar(step_));
    state_.track("size", roundel::Tensor::scalar(size_));
    state_.on_join([this] { state_.track_per_rank("own", roundel::Tensor::scalar(own_)); });
  }

  void run() {
    const bool has_finished = state_.run([this] { train(); });
    std::cout << (has_finished ? "finished" : "dismissed") << std::endl;
  }

 private:
  [[nodiscard]] int64_t value_of(int rank) const { return step_ * 1000 + rank; }

  void check(bool holds, const std::string& what) {
    if (!holds) wrong_ = what;
  }

  template <class Values>
  void check_all(const Values& values, int64_t expected, const std::string& what) {
    check(std::all_of(values.data(), values.data() + values.size(), [&](int64_t x) { return x == expected; }),
          what);
  }

  void train() {
    wrong_.clear();
    if (step_ == 0) own_ = job_.rank();
    check(size_ != job_.size() || own_ == value_of(job_.rank()), "part");
    size_ = job_.size();
    const int64_t first = step_;
    for (int64_t done = 0; done == 0;) {
      while (hangs != 0) ::pause();
      reduce();
      exchange();
      done = std::filesystem::exists(until_) ? 1 : 0;
      job_.allreduce(roundel::Tensor::scalar(done), roundel::Tensor::scalar(done), {"done", ROUNDEL_SUM});
      ++step_;
      own_ = value_of(job_.rank());
      state_.commit();
      // Only a vote makes a step real.
      if (!wrong_.empty()) throw std::logic_error("wrong " + wrong_);
      if (step_ == first + 1)
        std::cout << "running as rank " << job_.rank() << " of " << size_ << " from step " << first
                  << std::endl;
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
  }

  void reduce() {
    const int64_t sum = value_of(0) * size_ + size_ * (size_ - 1) / 2;
    std::vector<int64_t> values(kCount, value_of(job_.rank()));
    roundel::SharedBuffer<int64_t> shared = job_.allocate<int64_t>(kCount);
    std::ranges::copy(values, shared.data());
    job_.allreduce(values, values, {"plain", ROUNDEL_SUM});
    check_all(values, sum, "sum");
    job_.allreduce(shared, shared, {"shared", ROUNDEL_SUM});
    check_all(shared, sum, "sum in shared memory");

    std::vector<int32_t> ranks;
    int64_t expected = 0;
    for (int rank = job_.rank() % 2; rank < size_; rank += 2) {
      ranks.push_back(rank);
      expected += value_of(rank);
    }
    const int group = job_.create_group(job_.rank() % 2 == 0 ? "even" : "odd", ranks);
    std::ranges::fill(values, value_of(job_.rank()));
    job_.allreduce(values, values, {.name = "half", .op = ROUNDEL_SUM, .process_set = group});
    check_all(values, expected, "sum of a group");
    job_.destroy_group(group);
  }

  void exchange() {
    const std::vector<int64_t> own(kCount, value_of(job_.rank()));
    std::vector<int64_t> received(kCount);
    for (int distance = 1; distance < size_; ++distance) {
      const int source = (job_.rank() + size_ - distance) % size_;
      roundel::Request sent = job_.send_async(own, (job_.rank() + distance) % size_);
      job_.recv(received, source);
      sent.wait();
      check_all(received, value_of(source), "message");
    }
    const std::vector<int64_t> rows(size_, value_of(job_.rank()));
    job_.alltoall(rows, received);
    for (int rank = 0; rank < size_; ++rank) check(received.at(rank) == value_of(rank), "alltoall");
  }

  std::string until_;
  std::string wrong_;
  roundel::Context job_;
  int32_t size_ = 0;  ///< At the last commit.
  int64_t step_ = 0;
  int64_t own_ = 0;
  roundel::State state_{job_};
};

}  // namespace

int main(int /*argc*/, char** argv) try {
  std::signal(SIGUSR1, [](int /*number*/) { hangs = 1; });
  Job(argv[1]).run();
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
