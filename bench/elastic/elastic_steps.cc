// A small elastic job that says when it stood still.
// usage: elastic_steps STOP_FILE STATE_MB
//
// It prints "worker HOST PID AGENT_PID" at its start, and "resumed HOST SIZE STEP LAST_NS NOW_NS" after the
// first step of each generation, where LAST_NS is when it last finished a step or a commit. Its first
// generation also prints "transfer NS": the time of one broadcast of the state between two ranks.
#include <unistd.h>

#include <chrono>
#include <iostream>
#include <roundel/elastic.hpp>

namespace {

int64_t now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void time_transfer(const roundel::Context& job, std::vector<char>& state) {
  const int pair = job.add_process_set({0, 1});
  if (job.rank() < 2) {
    job.barrier({.process_set = pair});
    const int64_t start = now();
    job.broadcast(state, 0, {.process_set = pair});
    if (job.rank() == 1) std::cout << "transfer " << now() - start << std::endl;
  }
  job.remove_process_set(pair);
}

void run(const char* stop_file, size_t megabytes) {
  const roundel::Context job;
  const char* const name = std::getenv("HOROVOD_HOSTNAME");
  const std::string host = name != nullptr ? name : "localhost";
  std::vector<char> ballast(megabytes * 1'000'000, 1);
  std::vector<int64_t> sums(512);
  int64_t step = 0;
  roundel::State state(job);
  state.track("ballast", ballast);
  state.track("step", roundel::Tensor::scalar(step));
  std::cout << "worker " << host << ' ' << ::getpid() << ' ' << ::getppid() << std::endl;

  int64_t last = 0;
  const auto note_end = [&](bool first) {
    if (first)
      std::cout << "resumed " << host << ' ' << job.size() << ' ' << step << ' ' << last << ' ' << now()
                << std::endl;
    last = now();
  };
  const auto end_step = [&](bool first) {
    try {
      megabytes == 0 ? state.commit() : state.check_hosts();
    } catch (const roundel::Error& error) {
      if (error.status() == ROUNDEL_HOSTS_CHANGED) note_end(first);
      throw;
    }
    note_end(first);
  };
  (void)state.run([&] {
    if (step == 0) time_transfer(job, ballast);
    for (bool first = true, stops = false; !stops; first = false) {
      std::ranges::fill(sums, ++step);
      sums[0] = job.rank() == 0 && ::access(stop_file, F_OK) == 0 ? 1 : 0;
      job.allreduce(sums, sums, {.op = ROUNDEL_SUM});
      if (sums.back() != step * job.size()) throw std::runtime_error("the ranks are at different steps");
      stops = sums[0] != 0;
      end_step(first);
    }
  });
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("usage: elastic_steps STOP_FILE STATE_MB");
  run(argv[1], std::stoul(argv[2]));
  return 0;
} catch (const std::exception& error) {
  std::cerr << "elastic_steps: " << error.what() << '\n';
  return 1;
}
