#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "control/event_loop.h"

namespace roundel::launcher {

/// The end of what each rank has printed, for the verdict. Does no I/O and reads no clock.
class RecentOutput {
 public:
  void note(uint32_t rank, bool is_stderr, std::string_view bytes, Time now);

  /// A few lines from each stream. Standard error has most of them, and goes last unless it is clearly older.
  [[nodiscard]] std::vector<std::string> last_lines(uint32_t rank) const;

  /// Another rank whose output ends with a Python traceback that came shortly before this rank's last error
  /// output. Workers that do not link the runtime give no other sign of having failed first.
  [[nodiscard]] std::optional<uint32_t> raised_before(uint32_t rank) const;

 private:
  struct Tail {
    std::string bytes;
    Time written;
  };

  struct Rank {
    Tail output;
    Tail errors;
    std::optional<Time> raised;  ///< When its latest traceback began, unless much has followed it.
    size_t bytes_since_raised = 0;
  };

  std::map<uint32_t, Rank> ranks_;
};

}  // namespace roundel::launcher
