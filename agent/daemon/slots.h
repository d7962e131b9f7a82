#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace roundel::agent {

/// Shares a standing agent's slots and GPUs out among its jobs. Does no I/O.
class Slots {
 public:
  struct Wish {
    std::string job;
    std::string host;  ///< As the job calls this one.
    uint32_t slots = 0;
    uint32_t gpu_slots = 0;  ///< As in Claim of proto/agent.proto.
  };

  /// Unless `is_strict`, a job that is alone may have more than `total`. `gpus` are entries for
  /// CUDA_VISIBLE_DEVICES; if there is one for each slot, jobs get their own.
  Slots(uint32_t total, bool is_strict, std::vector<std::string> gpus);

  /// Returns the job's CUDA_VISIBLE_DEVICES, or nothing if it sees all. Throws a Failure that says who has
  /// the slots.
  std::string take(uint64_t id, const Wish& wish);

  /// Makes sure that the job has so many. Throws Failure.
  void grow(uint64_t id, uint32_t slots);

  void give_back(uint64_t id) { leases_.erase(id); }

  [[nodiscard]] uint32_t total() const { return total_; }

 private:
  struct Lease {
    Wish wish;
    std::vector<size_t> gpus;
  };

  [[nodiscard]] uint32_t left_for(uint64_t id) const;
  void check(uint64_t id, const Wish& wish) const;

  uint32_t total_;
  bool is_strict_;
  std::vector<std::string> gpus_;
  std::map<uint64_t, Lease> leases_;
};

}  // namespace roundel::agent
