#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "launcher/text/refusal.h"

namespace roundel::launcher {

/// The step of Slurm in which srun has started this process as one of several tasks.
struct SlurmStep {
  std::string id;  ///< "JOB.STEP".
  uint32_t tasks = 0;
  uint32_t task = 0;
  std::vector<std::string> nodes;
  std::string own_node;

  /// Reads the variables. Nothing if there is no such step, or if this is a worker of Roundel's, which has
  /// such variables too. Throws Failure.
  [[nodiscard]] static std::optional<SlurmStep> own();

  /// Without --het-group, srun uses only the first component of a heterogeneous job.
  void note_unused_components(Notes& notes) const;

  /// One that the steps before and after this one do not get, below the kernel's ephemeral ports.
  [[nodiscard]] uint16_t port() const;

  /// The first node's name or, where Slurm's names are in no DNS, the address of srun, which a batch script
  /// runs on that node. It asks the resolver.
  [[nodiscard]] std::string first_host() const;
};

}  // namespace roundel::launcher
