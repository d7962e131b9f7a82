#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "launcher/hosts/host_list.h"

namespace roundel::launcher {

/// What -np says, if anything.
struct WorkerCount {
  std::optional<uint32_t> exactly;
  bool one_per_gpu = false;  ///< -np auto.
};

/// Works out the slots of a static job in which some hosts get one per GPU. Call enter() with each such
/// host's count, and then settle(). Does no I/O.
class GpuSlotCount {
 public:
  /// For a host with `needs_gpu`.
  static constexpr const char* kNeedsGpu =
      "--nproc-per-node gpu found no GPU; `roundel doctor` shows what this machine has, and auto falls back "
      "on "
      "its cores";

  GpuSlotCount(std::vector<Host> hosts, WorkerCount workers, std::optional<uint32_t> stdin_rank = {});

  /// Whether that host's GPUs are still to be counted.
  [[nodiscard]] bool awaits(uint32_t host) const {
    return host < hosts_.size() && hosts_[host].gpu_slots != 0;
  }
  [[nodiscard]] bool is_complete() const { return awaited_ == 0; }

  /// The host's workers can see that many GPUs. Ignored unless it is awaited.
  void enter(uint32_t host, uint32_t gpus);

  /// The hosts that get a worker, with their final slots: the first so many of those given. Throws
  /// Failure if -np or --stdin asks for more than there is.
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
