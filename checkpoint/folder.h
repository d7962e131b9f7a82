#pragma once

#include <optional>

#include "checkpoint/reader.h"

// The files of a checkpoint folder. Everything throws Failure.
namespace roundel::checkpoint {

struct Listed {
  uint64_t sequence = 0;
  std::filesystem::path path;
  bool is_finished = false;  ///< It has its final name. A folder of parts has that from the start.
};

/// Oldest first. A folder that does not exist has none.
[[nodiscard]] std::vector<Listed> list_folder(const std::filesystem::path& folder);

/// Opens the newest file for which `read` throws no Damage. The others are passed over with a warning. It is
/// an error if there are only such: starting afresh would bury the work in them.
std::optional<Reader> read_newest(const std::filesystem::path& folder,
                                  const std::function<void(Reader&)>& read);

/// For a reader that does not hold the folder's lock: calls `read` again if it fails while a job adds or
/// removes checkpoints.
void retry_if_changed(const std::filesystem::path& folder, const std::function<void()>& read);

/// That file, or the newest whole one of that folder, verified and kept open.
[[nodiscard]] Reader open_whole(const std::filesystem::path& path);

/// Adds checkpoints to a folder, and removes old ones. One thread at a time.
class FolderWriter {
 public:
  FolderWriter(std::filesystem::path folder, size_t keep) : folder_(std::move(folder)), keep_(keep) {}

  /// Makes the folder, and finds out whether it can be written, and how.
  void probe();

  /// For the commit that the job has resumed from.
  void note_whole(uint64_t sequence) { known_whole_ = sequence; }
  /// Marks the folders of all newer ones, which no writer could tell from whole ones without reading them.
  void mark_passed_over(uint64_t sequence) const;
  [[nodiscard]] bool is_known_whole(uint64_t sequence) const { return known_whole_ == sequence; }

  /// One whole checkpoint stays in the folder throughout, and there are never more than `keep`, or two.
  /// Of commits that lack a part, the newest stays too. The writer of part 0 removes the old ones.
  void write(const Commit& commit);

 private:
  void write_part(const Commit& commit, const PartId& part);
  void put_in_place(const Commit& commit, const std::filesystem::path& path);
  [[nodiscard]] bool is_whole(const Listed& file) const;
  /// Of the files before `sequence`, leaves `count`, from the newest whole one down.
  void prune(uint64_t sequence, size_t count);

  std::filesystem::path folder_;
  size_t keep_;
  std::optional<bool> can_rename_;  ///< An object store cannot.
  std::optional<uint64_t> known_whole_;
  bool has_warned_ = false;
};

}  // namespace roundel::checkpoint
