#pragma once

#include "checkpoint/file.h"

// One commit on disk: a file, or a folder of parts.
namespace roundel::checkpoint {

[[nodiscard]] std::string name_of(const PartId& part);

/// Whether the folder has a file with such a name.
[[nodiscard]] bool holds_parts(const std::filesystem::path& folder);

/// The first of the newest parts in a commit's folder that are all there. Throws Damage if there are none.
[[nodiscard]] PartId find_parts(const std::filesystem::path& folder);

/// Calls `use` with that part's reader. A Damage then names the part.
void with_part(const std::filesystem::path& folder, const PartId& part,
               const std::function<void(const FileReader&)>& use);

/// A commit as one process would have it: shards are put together, and the per-rank entries are rank 0's.
/// Everything throws as FileReader does.
class Reader {
 public:
  /// Reads the heads and the indexes.
  explicit Reader(std::filesystem::path path);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] uint64_t sequence() const { return files_[0].sequence(); }
  /// The first, if it has parts.
  [[nodiscard]] const std::optional<PartId>& part() const { return files_[0].part(); }
  /// Each has the scope that it was saved with, and no placement.
  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }

  /// Reads each entry into the memory that `place` gives, and checks it. One that gets none is passed over.
  void read_all(const Place& place) const;
  void verify() const;
  /// Keeps the parts readable after a running job has removed them, if that takes half the descriptors at
  /// most.
  void keep_open();
  /// One entry, which may be unchecked.
  [[nodiscard]] std::string read(size_t number) const;

 private:
  struct Source {
    size_t file;
    size_t entry;
  };

  void list_entries_of_parts();
  void assemble(size_t number, std::span<std::byte> to) const;

  std::filesystem::path path_;
  std::vector<FileReader> files_;
  std::vector<Entry> entries_;
  std::vector<std::vector<Source>> sources_;  ///< By entry, if it has parts.
};

}  // namespace roundel::checkpoint
