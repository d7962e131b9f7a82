#include "timing_loop.h"

#include <algorithm>
#include <chrono>
#include <vector>

namespace timing {
namespace {

constexpr double kBatchSeconds = 0.002;
constexpr double kMeasuringSeconds = 0.01;
constexpr double kBarriersPerBatch = 8;
constexpr size_t kFewestBatches = 3;
constexpr double kEnoughSeconds = 0.2;  // However few batches that is.
// Some dozens of the scheduler's time slices.
constexpr double kSustainedSeconds = 0.15;

double in_seconds(Clock::duration duration) { return std::chrono::duration<double>(duration).count(); }

double median(std::vector<double>& values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace

double time_batch(Backend& backend, Workload& workload, size_t runs) {
  workload.prepare();
  backend.barrier();
  const Clock::time_point start = Clock::now();
  for (size_t i = 0; i < runs; ++i) workload.run();
  // Before verifying, which would otherwise compete for memory with a rank that is still being timed.
  const double slowest = backend.maximum(in_seconds(Clock::now() - start));
  workload.verify(runs);
  return slowest;
}

TimingLoop::Batch TimingLoop::run_batch(Workload& workload, Method method, size_t runs) {
  if (method != Method::kRewritten) {
    const double seconds = time_batch(backend_, workload, runs);
    return {.timed = seconds, .whole = seconds};
  }
  CommonClock& clock = clock_ ? *clock_ : clock_.emplace(backend_);
  workload.prepare();
  const Clock::time_point begun = clock.latest(Clock::now());
  Clock::time_point ended = begun;
  Clock::duration timed{};
  for (size_t i = 1; i <= runs; ++i) {
    if (i > 1) workload.rewrite(static_cast<float>(i));
    const Clock::time_point start = clock.start_together();
    workload.run();
    const Clock::time_point returned = Clock::now();
    // The library's own, since an MPI may return with data that it sends only during its next call.
    backend_.barrier();
    ended = clock.latest(returned);
    timed += ended - start;
  }
  workload.verify(1);
  return {.timed = in_seconds(timed), .whole = in_seconds(ended - begun)};
}

double TimingLoop::batch_seconds(Method method) {
  if (method != Method::kBackToBack) return kBatchSeconds;
  // Ranks leave a barrier at different times, which must be little beside a batch that starts there.
  backend_.barrier();
  const Clock::time_point start = Clock::now();
  backend_.barrier();
  return std::max(kBatchSeconds, kBarriersPerBatch * backend_.maximum(in_seconds(Clock::now() - start)));
}

/// One batch, with no pause in which a wait for a core could hide. Shorter ones find its length.
Measurement TimingLoop::sustain(Workload& workload) {
  time_batch(backend_, workload, 1);
  for (size_t runs = 4;;) {
    const double seconds = time_batch(backend_, workload, runs);
    if (seconds >= kSustainedSeconds) return {.run = seconds / runs, .core_round_trip = 0, .runs = runs};
    // By small factors, since a batch that fitted into one time slice says little of a longer one.
    runs = static_cast<size_t>(runs * std::clamp(1.3 * kSustainedSeconds / seconds, 1.5, 4.0));
  }
}

Measurement TimingLoop::measure(Workload& workload, Method method) {
  if (method == Method::kSustained) return sustain(workload);
  CoreProbe& probe = probe_ ? *probe_ : probe_.emplace(backend_);
  // The first run pays for connections and page faults, and is not counted.
  run_batch(workload, method, 1);
  const double length = batch_seconds(method);
  size_t runs = 1;
  std::vector<double> batches;
  std::vector<double> round_trips;
  for (double spent = 0; spent < (batches.size() < kFewestBatches ? kEnoughSeconds : kMeasuringSeconds);) {
    const Batch batch = run_batch(workload, method, runs);
    spent += batch.whole;
    batches.push_back(batch.timed);
    round_trips.push_back(probe.round_trip());
    const size_t fitting =
        std::min(static_cast<size_t>(length / batch.whole * runs), workload.longest_batch());
    // Batches that were much too short were the warm-up.
    if (fitting >= 2 * runs) {
      runs = fitting;
      spent = 0;
      batches.clear();
      round_trips.clear();
    }
  }
  return {
      .run = median(batches) / runs, .core_round_trip = median(round_trips), .runs = runs * batches.size()};
}

}  // namespace timing
