#pragma once

#include <functional>
#include <string>

#include "control/node_options.h"

namespace roundel::agent {

/// Shows the output of a node's own ranks.
struct NodeOutput {
  std::function<void(uint32_t rank, uint32_t local_rank, const std::string& host)> place;
  std::function<void(uint32_t rank, bool is_stderr, std::string bytes, Callback done)> show;
};

/// Serves one job as a node, and ends with it. Call it while the process has one thread, with SIGPIPE
/// ignored. Returns the exit status. Throws Failure.
[[nodiscard]] int serve_node(const NodeOptions& options,
                             const std::function<NodeOutput(EventLoop&)>& open_output);

}  // namespace roundel::agent
