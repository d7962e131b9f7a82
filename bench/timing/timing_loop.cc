#include "timing_loop.h"

#include <algorithm>
#include <chrono>
#include <vector>

namespace timing {
namespace {

constexpr double kWarmUpSeconds = 0.002;
constexpr double kBatchSeconds = 0.004;
constexpr double kMeasuringSeconds = 0.02;
constexpr size_t kFewestBatches = 3;

/// Returns how many runs make a batch.
size_t warm_up(Backend& backend, Workload& workload) {
  // The first run pays for connections and page faults, and is not counted.
  time_batch(backend, workload, 1);
  size_t runs = 1;
  for (double spent = 0; spent < kWarmUpSeconds;) {
    const double seconds = time_batch(backend, workload, runs);
    spent += seconds;
    runs =
        std::clamp<size_t>(static_cast<size_t>(kBatchSeconds / seconds * runs), 1, workload.longest_batch());
  }
  return runs;
}

double median(std::vector<double>& values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace

double time_batch(Backend& backend, Workload& workload, size_t runs) {
  workload.prepare();
  backend.barrier();
  const auto start = std::chrono::steady_clock::now();
  for (size_t i = 0; i < runs; ++i) workload.run();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  // Before verifying, which would otherwise compete for memory with a rank that is still being timed.
  const double slowest = backend.maximum(elapsed.count());
  workload.verify(runs);
  return slowest;
}

Measurement measure(Backend& backend, CoreProbe& probe, Workload& workload) {
  const size_t runs = warm_up(backend, workload);
  std::vector<double> batches;
  std::vector<double> round_trips;
  for (double spent = 0; batches.size() < kFewestBatches || spent < kMeasuringSeconds;
       spent += batches.back()) {
    batches.push_back(time_batch(backend, workload, runs));
    round_trips.push_back(probe.round_trip());
  }
  return {
      .run = median(batches) / runs, .core_round_trip = median(round_trips), .runs = runs * batches.size()};
}

}  // namespace timing
