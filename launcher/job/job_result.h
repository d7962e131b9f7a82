#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "launcher/membership/verdict.h"

namespace roundel::launcher {

/// All that is known when a job is over.
struct JobResult {
  /// The last plain lines of a rank, or of a host's login.
  struct Witness {
    std::string name;
    std::vector<std::string> lines;
  };

  Verdict verdict;
  Duration elapsed{0};
  uint32_t workers = 0;
  std::vector<std::string> rank_output;  ///< Of the rank that was the first cause.
  Witness earlier_traceback;             ///< From another rank, if one printed any.
  std::vector<Witness> lost_hosts;
  bool has_stepped_aside = false;  ///< The job goes on, under another launcher.

  /// Of the rank or the login that was the first cause.
  [[nodiscard]] std::vector<std::string> last_output() const;

  /// What a failed job ends with on standard error; nothing for one that succeeded.
  [[nodiscard]] std::string closing_lines() const;
};

}  // namespace roundel::launcher
