#pragma once

#include "runtime/elastic/snapshot.h"
#include "runtime/engine/engine.h"

// Ranks that hold one commit may still differ in parts of it, such as batch normalisation's statistics.
namespace roundel::runtime {

struct Checksums {
  uint64_t layout = 0;  ///< Of the entries' names, and the tensors' types.
  uint64_t contents = 0;
  std::vector<uint64_t> entries;

  /// On a thread of its own, while this one calls `meanwhile`, which may read the snapshot too.
  [[nodiscard]] static Checksums of(const Snapshot& snapshot, const std::function<void()>& meanwhile);
};

using TakeEntry = std::function<void(const Snapshot::Entry&, std::span<const std::byte>)>;

/// Collective, for snapshots of one layout. Calls `take` with rank 0's contents of each entry for which this
/// rank's checksum differs. A rank that needs nothing passes none. Throws Failure.
void send_differences(Engine& world, const Snapshot& snapshot, std::span<const uint64_t> checksums,
                      const TakeEntry& take);

}  // namespace roundel::runtime
