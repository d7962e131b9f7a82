#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace roundel::launcher {

/// Asks a running job for its status, to drain a host, or to write a checkpoint.
struct StatusQuery {
  std::optional<uint32_t> job;  ///< Its launcher's process id.
  bool watches = false;
  bool as_json = false;
  bool with_stacks = false;
  bool asks_for_checkpoint = false;
  std::string drain{};
};

/// `roundel status`, `drain` and `checkpoint now`. Returns the exit status. Throws Failure.
[[nodiscard]] int query_job(const StatusQuery& request);

}  // namespace roundel::launcher
