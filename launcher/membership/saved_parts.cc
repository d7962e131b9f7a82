#include "launcher/membership/saved_parts.h"

#include "common/concat.h"

namespace roundel::launcher {

bool SavedParts::add(const event::Saved& saved) {
  // A slow disk may keep one rank some checkpoints behind the others.
  constexpr size_t kMostCommits = 64;
  std::set<uint32_t>& parts = parts_[{saved.sequence, saved.history, saved.part_count}];
  for (const uint32_t part : saved.parts) {
    if (part < saved.part_count) parts.insert(part);
  }
  const bool is_whole = parts.size() == saved.part_count;
  if (parts_.size() > kMostCommits) parts_.erase(parts_.begin());
  return is_whole;
}

std::string SavedParts::describe_missing(uint64_t sequence) const {
  const auto commit = parts_.lower_bound({sequence});
  if (commit == parts_.end() || commit->first.sequence != sequence) return {};
  const size_t missing = commit->first.part_count - commit->second.size();
  uint32_t first = 0;
  while (commit->second.contains(first)) ++first;
  if (missing == 1) return concat("the part of rank ", first, " is missing from commit ", sequence);
  return concat(missing, " of the ", commit->first.part_count, " parts of commit ", sequence,
                " are missing, first that of rank ", first);
}

void SavedParts::forget_after(uint64_t sequence) {
  parts_.erase(parts_.lower_bound({sequence + 1}), parts_.end());
}

}  // namespace roundel::launcher
