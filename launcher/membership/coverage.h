#pragma once

#include <set>

#include "launcher/membership/events.h"

namespace roundel::launcher {

/// Which parts of the newest commit of a partitioned state some workers hold between them.
///
/// A failure may leave ranks one commit apart. Each then still has what the others need, and a part's copy
/// stays with one rank throughout a generation, so all commits of the newest one's generation count alike.
class Coverage {
 public:
  /// `newest` is from a worker that holds the newest commit.
  explicit Coverage(const event::Progress& newest)
      : generation_(newest.commit.generation), part_count_(newest.part_count) {}

  /// Returns whether that worker holds a part that those before it lack.
  bool add(const event::Progress& progress) {
    if (progress.commit.generation != generation_ || progress.part_count != part_count_) return false;
    const size_t before = parts_.size();
    for (const uint32_t part : progress.parts) {
      if (part < part_count_) parts_.insert(part);
    }
    return parts_.size() != before;
  }

  [[nodiscard]] bool is_whole() const { return part_count_ != 0 && parts_.size() == part_count_; }

 private:
  Generation generation_;
  uint32_t part_count_;
  std::set<uint32_t> parts_;
};

}  // namespace roundel::launcher
