#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace roundel::launcher {

/// Asks a running job for its status, or to drain a host.
struct StatusQuery {
  std::optional<uint32_t> job;  ///< Its launcher's process id.
  bool watches = false;
  bool as_json = false;
  std::string drain{};
};

/// `roundel status` and `roundel drain`. Returns the exit status. Throws Failure.
[[nodiscard]] int query_job(const StatusQuery& request);

}  // namespace roundel::launcher
