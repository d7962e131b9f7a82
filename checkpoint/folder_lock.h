#pragma once

#include <filesystem>
#include <optional>

#include "common/parent_only_fd.h"

namespace roundel::checkpoint {

/// Keeps other jobs out of a checkpoint folder, for as long as any process of this job holds one.
///
/// Each job has a shared lock on its own byte of the file ".lock", so the kernel or the file server frees it
/// when the processes die. A file system without locks keeps nobody out.
class FolderLock {
 public:
  /// `job` is equal in all processes of a job, and below 2^62.
  FolderLock(const std::filesystem::path& folder, uint64_t job) : path_(folder / ".lock"), job_(job) {}

  /// For one process, at the job's start. Throws Failure if another job stays in the folder.
  void acquire();
  /// For the others, after that.
  void share() { hold(0); }
  [[nodiscard]] bool is_held() const { return file_.has_value(); }
  /// At the job's end.
  void remove_file() const;

 private:
  void hold(int flags);
  [[nodiscard]] bool has_rival() const;

  std::filesystem::path path_;
  uint64_t job_;
  std::optional<ParentOnlyFd> file_;
};

}  // namespace roundel::checkpoint
