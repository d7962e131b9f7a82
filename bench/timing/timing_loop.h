#pragma once

#include "backend.h"
#include "core_probe.h"
#include "workload.h"

namespace timing {

/// Medians over verified batches, in seconds.
struct Measurement {
  double run;              // By the slowest rank of each batch. The same on all ranks.
  double core_round_trip;  // Probed after each batch.
  size_t runs;             // How many were timed.
};

/// The slowest rank's seconds for one verified batch. All ranks get the same value, so all take the same
/// decisions from it.
double time_batch(Backend& backend, Workload& workload, size_t runs);

/// Warms up, then measures. Every rank must call it.
[[nodiscard]] Measurement measure(Backend& backend, CoreProbe& probe, Workload& workload);

}  // namespace timing
