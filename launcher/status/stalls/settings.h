#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "launcher/membership/policy.h"

namespace roundel::launcher {

struct StallSettings {
  std::optional<Duration> warn_after = std::chrono::seconds(60);
  std::optional<Duration> hang_timeout{};
  const char* hang_timeout_name = "--hang-timeout";
  Duration
      link_patience{};  ///< A stall with no culprit is no hang before that: a broken link explains it better.
  bool times_joins = false;  ///< As in StallReport.
  std::string advice{};      ///< Ends each warning.
  bool is_hang_timeout_default = false;
};

/// Horovod's variables for stalls. Those that a program sets before init go ahead of those that flags export,
/// and these ahead of the launcher's own.
class StallVariables {
 public:
  /// Throws Failure.
  explicit StallVariables(const std::vector<std::string>& exports);

  /// Takes the NAME=VALUE entries of a worker's environment. Returns whether any is the program's own, and
  /// new.
  [[nodiscard]] bool adopt(const std::vector<std::string>& entries);

  /// A job that `keeps_ranks` has a hang timeout by default, as it would with PyTorch's own back ends.
  [[nodiscard]] StallSettings settings(const Policy& policy, Duration link_timeout,
                                       bool keeps_ranks = false) const;

 private:
  void set(const std::string& name, const std::string& text);

  std::map<std::string, uint32_t> values_;
  std::set<std::string> known_entries_;
};

}  // namespace roundel::launcher
