#pragma once

#include <chrono>
#include <compare>
#include <cstdint>
#include <vector>

namespace roundel::runtime {

/// Names a state that all members of a generation have voted for. The default value means none.
struct CommitId {
  uint64_t epoch = 0;
  uint64_t counter = 0;   ///< With the epoch, that generation.
  uint64_t sequence = 0;  ///< Counts commits through all generations, and through the jobs that resume.

  auto operator<=>(const CommitId&) const = default;
};

/// As in proto/worker.proto, like the next.
enum class Stage : uint8_t { kAnyCall = 1, kStateSync, kElasticFunction };

struct Progress {
  bool keeps_state = false;
  CommitId commit;
  uint32_t steps_lost = 0;
  Stage stage = Stage::kAnyCall;
  bool keeps_ranks = false;
  std::vector<uint32_t> parts;
  uint32_t part_count = 0;
};

/// As Resumed in proto/worker.proto.
struct Resumption {
  uint64_t sequence = 0;
  bool from_disk = false;
  std::chrono::milliseconds nccl_time{};
  bool keeps_ranks = false;
};

/// As in Saved.
struct SavedParts {
  std::vector<uint32_t> numbers;
  uint32_t count = 0;
  uint64_t history = 0;
};

}  // namespace roundel::runtime
