#pragma once

#include <string>
#include <vector>

namespace roundel::launcher {

/// `roundel pod-gc`. A Job with a podFailurePolicy replaces a pod only once its kubelet has reported its end,
/// which that of a lost node never does. Without the pod's record, the Job makes another.
struct PodGc {
  std::vector<std::string> jobs;  ///< In this pod's namespace.
};

/// Removes those pods of the Jobs that have outlasted their grace period, until all of the Jobs have ended.
/// Returns the exit status. Throws Failure if its first look at them fails.
[[nodiscard]] int run_pod_gc(const PodGc& task);

}  // namespace roundel::launcher
