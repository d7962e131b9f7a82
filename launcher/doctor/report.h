#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "launcher/text/table.h"

namespace roundel::launcher {

/// What `roundel doctor` has found. Does no I/O.
struct Report {
  /// One cell of the table of hosts. Each subject that some host has becomes a column.
  struct Check {
    std::string subject;
    std::string result;                      ///< Empty if the check could not be made.
    std::string fault = {};                  ///< The cause and the fix.
    std::vector<std::string> evidence = {};  ///< What a failed login printed.
  };

  struct Host {
    std::string name;
    std::vector<Check> checks = {};
  };

  struct Link {
    uint32_t from = 0;
    uint32_t to = 0;
    bool neighbours = true;         ///< If not, it is only probed, and shown only if that fails.
    std::string address = {};       ///< At which `to` answered.
    double round_trip_seconds = 0;  ///< 0 if it was not measured, like the next.
    double bytes_per_second = 0;
    std::string fault = {};
  };

  std::vector<Host> hosts;           ///< In ring order.
  std::vector<Host> gpu_hosts = {};  ///< The same for what GPU jobs need, of the hosts that answered.
  std::vector<Row> gpus = {};        ///< With a heading, unless there are none.
  std::vector<Link> links;
  std::vector<std::string> notices = {};  ///< What only some jobs would suffer from, with the fix.
  int signal = 0;                         ///< The one that cut the examination short, if any.

  [[nodiscard]] size_t count_faults() const;

  /// The tables, the faults under the numbers that they have there, and a summary.
  [[nodiscard]] std::string describe() const;
};

/// The links to test among the hosts of `ring`: from each to the next, and from each to the first, at which a
/// job's workers meet.
[[nodiscard]] std::vector<Report::Link> plan_links(const std::vector<uint32_t>& ring);

}  // namespace roundel::launcher
