#pragma once

#include <filesystem>
#include <functional>

#include "checkpoint/index.h"
#include "common/fd.h"

// One checkpoint file. docs/checkpoints.md describes its format.
namespace roundel::checkpoint {

using Sink = std::function<void(std::span<const std::byte>)>;

struct Commit {
  uint64_t sequence = 0;
  std::vector<Entry> entries;
  std::function<void(const Sink&)> pass_contents;  ///< Of all entries in order, cut anywhere.
};

/// Makes a new file, and syncs it. Throws Failure, having removed what it has written.
void write_file(const std::filesystem::path& path, const Commit& commit);

/// Everything throws Damage for a file that is not whole, and Failure for one that cannot be read or is of a
/// later format.
class Reader {
 public:
  /// Reads the head and the index.
  explicit Reader(std::filesystem::path path);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] uint64_t sequence() const { return sequence_; }
  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }

  /// Reads each entry into the memory that `place` gives for its number, and checks the checksum.
  void read_all(const std::function<std::span<std::byte>(size_t)>& place) const;
  /// Checks the checksum alone.
  void verify() const { read_all(nullptr); }
  /// One entry, unchecked.
  [[nodiscard]] std::string read(size_t number) const;

 private:
  void read_at(uint64_t offset, std::span<std::byte> bytes) const;

  std::filesystem::path path_;
  Fd file_;
  uint64_t sequence_ = 0;
  std::string head_and_index_;
  std::vector<Entry> entries_;
  std::vector<uint64_t> offsets_;  ///< Of each entry, and then of the checksum.
};

}  // namespace roundel::checkpoint
