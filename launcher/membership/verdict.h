#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "control/event_loop.h"

namespace roundel::launcher {

/// The status of a job whose worker has exited with 0 before the end of its training.
inline constexpr int kUnfinishedStatus = 1;

/// Something that makes a job fail.
struct Cause {
  enum class Kind { kWorker, kHost, kSignal, kLauncher };

  Kind kind = Kind::kLauncher;
  int status = 0;
  std::string reason;
  std::string context;  ///< What the worker had been told, if anything.
  std::optional<uint32_t> rank;
  std::string host;
  std::string signal;  ///< That killed the worker, or that the launcher got.
  bool out_of_memory = false;
  std::string error_file;  ///< What the worker left in TORCHELASTIC_ERROR_FILE.
};

/// How a job ended. One failure sets off others, and their reports arrive in any order, so pass each to
/// consider(), which keeps the likeliest first cause.
class Verdict {
 public:
  /// From the likeliest first cause to the least.
  enum class Blame {
    kOwn,          ///< Nothing else explains it.
    kWitness,      ///< The worker found a fault, which may be how another's death looked from there.
    kConsequence,  ///< The worker had been told that another was gone.
    kNone,
  };

  /// Among failures of equal blame the first stands.
  void consider(Blame blame, Cause cause);

  /// The launcher had this rank stopped.
  void note_stopped(uint32_t rank) { stopped_.push_back(rank); }

  [[nodiscard]] bool failed() const { return blame_ != Blame::kNone; }
  [[nodiscard]] int status() const { return cause_.status; }
  [[nodiscard]] const Cause& cause() const { return cause_; }

  // The ranks other than the cause's that did not succeed, in order.
  [[nodiscard]] std::vector<uint32_t> failed_too() const { return others(failed_too_); }
  [[nodiscard]] std::vector<uint32_t> failed_as_a_result() const { return others(failed_as_a_result_); }
  [[nodiscard]] std::vector<uint32_t> stopped() const { return others(stopped_); }

  /// The closing lines of a failed job; none for one that succeeded. `evidence` follows the first.
  [[nodiscard]] std::string summary(Duration elapsed, std::string_view evidence = {}) const;

 private:
  [[nodiscard]] std::vector<uint32_t> others(std::vector<uint32_t> ranks) const;

  Blame blame_ = Blame::kNone;
  Cause cause_;
  std::vector<uint32_t> failed_too_;
  std::vector<uint32_t> failed_as_a_result_;
  std::vector<uint32_t> stopped_;
};

}  // namespace roundel::launcher
