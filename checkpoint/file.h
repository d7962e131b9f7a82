#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "checkpoint/index.h"
#include "common/fd.h"

// One checkpoint file. docs/checkpoints.md describes its formats.
namespace roundel::checkpoint {

class Checksum;

using Sink = std::function<void(std::span<const std::byte>)>;
/// Gives the memory for the entry of that number.
using Place = std::function<std::span<std::byte>(size_t)>;

/// A commit of a partitioned state has one file for each rank.
struct PartId {
  uint64_t history = 0;  ///< Tells commits of one number apart: a job that goes back uses numbers again.
  uint64_t number = 0;
  uint64_t count = 0;

  bool operator==(const PartId&) const = default;
};

struct Commit {
  uint64_t sequence = 0;
  std::vector<Entry> entries;
  std::function<void(const Sink&)> pass_contents;  ///< Of all entries in order, cut anywhere.
  std::optional<PartId> part{};
};

/// Makes a new file, and syncs it. Throws Failure, having removed what it has written.
void write_file(const std::filesystem::path& path, const Commit& commit);

/// Everything throws Damage for a file that is not whole, and Failure for one that cannot be read or is of a
/// later format.
class FileReader {
 public:
  /// Reads the head and the index.
  explicit FileReader(std::filesystem::path path);

  [[nodiscard]] uint64_t sequence() const { return sequence_; }
  [[nodiscard]] const std::optional<PartId>& part() const { return part_; }
  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }

  /// Reads each entry into the memory that `place` gives, and checks it. One that gets none is passed over.
  void read_all(const Place& place) const;
  void verify() const { read_all(nullptr); }
  /// One entry. That is checked only in a part.
  void read(size_t number, std::span<std::byte> to) const;
  void keep_open() { file_ = open(); }

 private:
  [[nodiscard]] Fd open() const;
  void read_at(const Fd& file, uint64_t offset, std::span<std::byte> bytes) const;
  /// With no memory, it only adds to the checksum.
  void read_entry(const Fd& file, size_t number, std::byte* memory, Checksum& sum) const;
  void check(const Fd& file, size_t position, const Checksum& sum) const;

  std::filesystem::path path_;
  Fd file_;  ///< For a part, of which there may be thousands, only after keep_open().
  uint64_t sequence_ = 0;
  std::optional<PartId> part_;
  std::string head_and_index_;
  std::vector<Entry> entries_;
  std::vector<uint64_t> offsets_;  ///< Of each entry, and then of the checksums.
};

}  // namespace roundel::checkpoint
