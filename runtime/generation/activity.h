#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/engine/operation.h"

namespace roundel::runtime {

/// What a worker is waiting for. worker.proto's message of the same name documents the fields.
struct Activity {
  struct Wait {
    uint64_t key;
    std::string title;
    Clock::time_point since;
  };
  struct Set {
    uint32_t id = 0;
    std::vector<uint32_t> ranks;
    bool joined = false;
    std::vector<uint64_t> keys;
    std::vector<Wait> oldest;
  };

  std::vector<Set> sets;
  std::string last_finished;
  Clock::time_point last_finished_at;
  // Totals of the sets that exist now.
  std::chrono::nanoseconds blocked{};
  uint64_t bytes = 0;
  uint64_t commit = 0;
  float steps_per_second = 0;
};

}  // namespace roundel::runtime
