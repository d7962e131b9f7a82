#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace roundel::launcher {

/// This pod's name and index in its job, and the names of its peers.
struct PodIdentity {
  /// What the pod can find out without asking Kubernetes.
  struct Clues {
    std::string host_name;
    std::string full_name;  ///< As /etc/hosts has it.
    std::function<std::string(const char*)> variable;
  };

  std::string name;
  uint32_t index = 0;
  std::string service;  ///< Follows a pod's name, after a dot, to make one that resolves. May be empty.
  std::vector<std::string> peers;  ///< All pods, in order. Empty if their number is unknown.
  uint32_t slots = 0;              ///< If Kubeflow gives them.

  /// For a pod of an Indexed Job, or of a PyTorchJob, TrainJob or TFJob of Kubeflow. `pods` and `service` are
  /// the user's, if given. Throws Failure.
  [[nodiscard]] static PodIdentity of(const Clues& clues, std::optional<uint32_t> pods,
                                      const std::string& service);

  [[nodiscard]] static Clues own_clues();
};

}  // namespace roundel::launcher
