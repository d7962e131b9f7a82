#pragma once

#include <filesystem>
#include <optional>

#include "runtime/elastic/snapshot.h"

// The files of a checkpoint folder. docs/elastic.md describes their format.
namespace roundel::runtime {

/// Puts the file in place whole or not at all, and then removes the older ones but for `kept`, or with none
/// given, the newest of them. Throws Failure.
void write_checkpoint(const std::filesystem::path& folder, uint64_t sequence, const Snapshot& snapshot,
                      std::optional<uint64_t> kept);

/// Reads the newest whole checkpoint, and returns its sequence. Damaged ones are passed over with a warning.
/// Throws Failure if there are only such, or if a file cannot be read or is of a later format: starting
/// afresh would then bury the work in it.
[[nodiscard]] std::optional<uint64_t> read_newest_checkpoint(const std::filesystem::path& folder,
                                                             Snapshot& snapshot);

}  // namespace roundel::runtime
