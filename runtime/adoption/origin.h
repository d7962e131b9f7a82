#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace roundel::runtime {

/// This process as one of several that mpirun, srun or torchrun has started.
struct Origin {
  using Broadcast = std::string (*)(int rank, const std::string& text);

  std::string launcher;
  std::string identity;  ///< The same for the job's processes on this host, and for no others.
  uint32_t rank = 0;
  uint32_t size = 0;
  uint32_t local_rank = 0;
  uint32_t local_size = 0;
  Broadcast broadcast = nullptr;  ///< Set if the job has several hosts, and the launcher can carry a secret.
};

/// Reads the variables of the innermost launcher. Gives nothing if they do not describe such a process in
/// full. Throws Failure.
[[nodiscard]] std::optional<Origin> find_origin();

}  // namespace roundel::runtime
