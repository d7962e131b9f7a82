#pragma once

#include <map>
#include <set>

#include "launcher/membership/events.h"

namespace roundel::launcher {

/// Which parts of the latest commits of a partitioned state the workers have written. Parts of one sequence
/// and different histories do not fit together.
class SavedParts {
 public:
  /// Returns whether all parts of that commit are now on disk.
  bool add(const event::Saved& saved);

  /// "2 of the 8 parts of commit 40 are missing, first that of rank 3". Empty if none has been written.
  [[nodiscard]] std::string describe_missing(uint64_t sequence) const;

  /// The job has gone back to that commit, and will use the later numbers again.
  void forget_after(uint64_t sequence);

 private:
  struct Key {
    uint64_t sequence = 0;
    uint64_t history = 0;
    uint32_t part_count = 0;

    auto operator<=>(const Key&) const = default;
  };

  std::map<Key, std::set<uint32_t>> parts_;
};

}  // namespace roundel::launcher
