#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "control/event_loop.h"

namespace roundel::launcher {

/// How a job ended. One failure sets off others, and the news arrives in any order, so this keeps whichever
/// is the likeliest first cause.
class Verdict {
 public:
  /// From the likeliest first cause to the least.
  enum class Blame {
    kOwn,          ///< Nothing else explains it.
    kWitness,      ///< The worker found a fault, which may be how another's death looked from there.
    kConsequence,  ///< The worker had been told that another was gone.
    kNone,
  };

  /// Among failures of equal blame the first stands. `context` is what the worker had been told, if anything.
  void consider(Blame blame, int status, std::string reason, std::string context = {});

  /// The launcher had this rank stopped.
  void note_stopped(uint32_t rank) { stopped_.push_back(rank); }

  [[nodiscard]] bool failed() const { return blame_ != Blame::kNone; }
  [[nodiscard]] int status() const { return status_; }

  /// The closing lines of a failed job; none for one that succeeded.
  [[nodiscard]] std::string summary(Duration elapsed) const;

 private:
  Blame blame_ = Blame::kNone;
  int status_ = 0;
  std::string reason_;
  std::string context_;
  std::vector<uint32_t> stopped_;
};

}  // namespace roundel::launcher
