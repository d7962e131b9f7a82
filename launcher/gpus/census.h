#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "launcher/options.h"

namespace roundel::launcher {

/// Settles the slots of a job in which some depend on the hosts' GPUs. Does no I/O.
class Census {
 public:
  explicit Census(const Options& options);

  /// Whether that host's GPUs are still to be counted.
  [[nodiscard]] bool awaits(uint32_t host) const {
    return host < hosts_.size() && hosts_[host].gpu_slots != 0;
  }
  [[nodiscard]] bool is_complete() const { return awaited_ == 0; }

  /// The host's workers can see that many GPUs. Ignored unless it is awaited.
  void enter(uint32_t host, uint32_t gpus);

  /// The hosts that get a worker, with their final slots: the first so many of the options' hosts. Throws
  /// Failure if the options ask for more than there is.
  [[nodiscard]] std::vector<Host> settle() const;

  /// A line for the user if `-np auto` has met hosts without a GPU, or else nothing.
  [[nodiscard]] std::string warning() const;

  /// Why a job cannot start, given the `fault` that kept a host's GPUs from being counted.
  [[nodiscard]] static std::string explain(const std::string& host, const std::string& fault);

 private:
  /// "a", or "a and 2 other hosts".
  [[nodiscard]] std::string hosts_without_gpus() const;

  std::vector<Host> hosts_;
  WorkerCount workers_;
  std::optional<uint32_t> stdin_rank_;
  uint32_t awaited_;
  std::vector<uint32_t> without_gpus_;
};

}  // namespace roundel::launcher
