#pragma once

#include <cstddef>
#include <optional>

#include "backend.h"
#include "common_clock.h"
#include "core_probe.h"
#include "workload.h"

namespace timing {

enum class Method {
  kBackToBack,  // Runs follow each other at once, on an input that stays as it is. The median batch counts.
  kRewritten,   // Each rank writes its input anew before each run, and runs are timed one by one. Likewise.
  kSustained,   // Back to back, for so long that the waits for a core are in it. The mean counts.
};

/// In seconds, from verified batches.
struct Measurement {
  double run;              // The same on all ranks.
  double core_round_trip;  // Probed after each batch, or 0.
  size_t runs;             // How many were timed.
};

/// The slowest rank's seconds for one verified batch, back to back. All ranks get the same value, so all take
/// the same decisions from it.
double time_batch(Backend& backend, Workload& workload, size_t runs);

/// Every rank must construct one, and make the same calls.
class TimingLoop {
 public:
  explicit TimingLoop(Backend& backend) : backend_(backend) {}

  /// Warms up, then measures.
  [[nodiscard]] Measurement measure(Workload& workload, Method method);

 private:
  /// In seconds, the same on all ranks.
  struct Batch {
    double timed;
    double whole;  // With what lies between the runs.
  };

  Batch run_batch(Workload& workload, Method method, size_t runs);
  double batch_seconds(Method method);
  Measurement sustain(Workload& workload);

  Backend& backend_;
  // Made at first use.
  std::optional<CoreProbe> probe_;
  std::optional<CommonClock> clock_;
};

}  // namespace timing
