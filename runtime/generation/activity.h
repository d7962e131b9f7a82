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
    std::chrono::milliseconds timeout{};
    int peer = Envelope::kAnySource;

    [[nodiscard]] bool has_timed_out() const {
      return timeout.count() != 0 && Clock::now() - since >= timeout;
    }
  };
  struct Set {
    uint32_t id = 0;
    std::vector<uint32_t> ranks{};
    bool joined = false;
    bool destroyed = false;
    std::vector<uint64_t> keys{};
    std::vector<Wait> oldest{};

    [[nodiscard]] static Set of(const GroupTraits& group) {
      Set set{.id = group.id, .destroyed = group.is_destroyed};
      if (group.id != 0) set.ranks.assign(group.ranks.begin(), group.ranks.end());
      return set;
    }

    /// Oldest first. What a rank has left behind in a group that it has destroyed, it does not wait for.
    void add(Wait wait, bool is_awaited = true) {
      constexpr size_t kMostWaits = 8;
      keys.push_back(wait.key);
      if (is_awaited && !destroyed && oldest.size() < kMostWaits + (wait.has_timed_out() ? 1 : 0))
        oldest.push_back(std::move(wait));
    }
  };

  std::vector<Set> sets;
  bool lingers = false;
  std::string last_finished;
  Clock::time_point last_finished_at;
  // Totals of the sets that exist now.
  std::chrono::nanoseconds blocked{};
  uint64_t bytes = 0;
  uint64_t commit = 0;
  float steps_per_second = 0;
};

}  // namespace roundel::runtime
