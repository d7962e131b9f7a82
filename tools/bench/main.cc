// roundel-bench: the worker, on every rank, that times and checks collective operations.
#include <algorithm>
#include <chrono>
#include <iostream>
#include <roundel/roundel.hpp>
#include <stdexcept>
#include <string>
#include <vector>

#include "common/concat.h"
#include "settings.h"
#include "table.h"
#include "trial.h"

namespace roundel::bench {
namespace {

constexpr double kWarmUpSeconds = 0.005;
constexpr double kTimedSeconds = 0.05;
constexpr size_t kFewestIterations = 3;

template <class T>
T over_ranks(const Context& job, roundel_reduce_op op, T value) {
  job.allreduce(Tensor::scalar(value), Tensor::scalar(value), {.op = op});
  return value;
}

/// The slowest rank's seconds for each call. All ranks get the same, and so take the same decisions from it.
double time_calls(const Context& job, Trial& trial, size_t calls) {
  job.barrier();
  const auto start = std::chrono::steady_clock::now();
  for (size_t i = 0; i < calls; ++i) trial.run();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return over_ranks(job, ROUNDEL_MAX, elapsed.count()) / static_cast<double>(calls);
}

/// Returns how many calls fill the timed part.
size_t warm_up(const Context& job, Trial& trial) {
  for (size_t calls = 1;; calls *= 4) {
    const double each = time_calls(job, trial, calls);
    if (each * static_cast<double>(calls) >= kWarmUpSeconds) {
      return std::max(kFewestIterations, static_cast<size_t>(kTimedSeconds / each));
    }
  }
}

size_t wrong_in_one_call(Trial& trial) {
  trial.prepare();
  trial.run();
  return trial.count_wrong();
}

/// `wrong` is this rank's alone: the most that any of its checks found.
Measurement measure(const Context& job, const Settings& settings, Trial& trial) {
  const size_t at_first = wrong_in_one_call(trial);
  const double seconds =
      time_calls(job, trial, settings.iterations > 0 ? settings.iterations : warm_up(job, trial));
  // In place, each call has worked on the result of the one before.
  return {seconds, std::max(at_first, settings.in_place ? wrong_in_one_call(trial) : trial.count_wrong())};
}

void run(const Settings& settings) {
  const Context job;
  check_ranks(settings, job.size());
  const bool prints = job.rank() == 0;
  uint64_t wrong_here = 0;
  std::string_view heading;
  for (const Subject& subject : settings.subjects) {
    if (prints && std::exchange(heading, subject.operation.name) != subject.operation.name) {
      print_heading(settings, subject.operation, job.size(), job.cross_size());
    }
    size_t previous = SIZE_MAX;
    for (const size_t bytes : settings.sizes) {
      const size_t count = element_count(subject, bytes, job.size());
      if (std::exchange(previous, count) == count) continue;
      Trial trial(job, settings, subject, count);
      Measurement measurement = measure(job, settings, trial);
      wrong_here += measurement.wrong;
      measurement.wrong = over_ranks(job, ROUNDEL_SUM, measurement.wrong);
      if (prints) print_row(subject, count, job.size(), measurement);
    }
  }
  // A rank that fails ends the job, so none may before the table is out. Each then goes by its own count,
  // which no faulty sum can hide.
  job.barrier();
  if (wrong_here > 0)
    throw std::runtime_error(concat("wrong elements on rank ", job.rank(), ": ", wrong_here));
}

}  // namespace
}  // namespace roundel::bench

int main(int argc, char** argv) {
  try {
    const std::vector<std::string> arguments(argv + 1, argv + argc);
    if (std::ranges::count(arguments, "--help") + std::ranges::count(arguments, "-h") > 0) {
      std::cout << roundel::bench::help();
    } else {
      roundel::bench::run(roundel::bench::parse_settings(arguments));
    }
    return 0;
  } catch (const std::invalid_argument& error) {
    std::cerr << "roundel-bench: " << error.what() << "; see --help\n";
    return 2;
  } catch (const std::exception& error) {
    std::cerr << "roundel-bench: " << error.what() << '\n';
    return 1;
  }
}
