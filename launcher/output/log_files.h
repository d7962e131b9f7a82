#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/fd.h"

namespace roundel::launcher {

/// The files DIRECTORY/rank.<r>/stdout and stderr, which start empty. One that an earlier job has filled is
/// kept as stdout.1, stdout.2 and so on, so that a restart does not erase the reason for it.
class LogFiles {
 public:
  /// An empty `directory` means no files. Throws Failure.
  LogFiles(std::string directory, uint32_t workers);

  /// Opens the files of more ranks. Throws Failure.
  void extend(uint32_t workers);

  /// -1 if there are no files.
  [[nodiscard]] int descriptor(uint32_t rank, bool is_stderr) const;

  /// Of one of those descriptors.
  [[nodiscard]] std::string path_of(int fd) const;

 private:
  [[nodiscard]] std::string path_at(size_t index) const;

  std::string directory_;
  uint32_t workers_;       ///< At first, which decides how ranks are padded.
  std::vector<Fd> files_;  ///< By rank, standard output first.
};

}  // namespace roundel::launcher
