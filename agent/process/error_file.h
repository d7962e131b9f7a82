#pragma once

#include <sys/types.h>

#include <string>

namespace roundel::agent {

/// Where PyTorch's @record writes a worker's exception: a random name in this host's temporary folder. The
/// file exists only if the worker makes it, and is removed with this object.
class ErrorFile {
 public:
  ErrorFile();
  ErrorFile(const ErrorFile&) = delete;
  ErrorFile& operator=(const ErrorFile&) = delete;
  ~ErrorFile();

  /// For TORCHELASTIC_ERROR_FILE. Empty if no temporary folder can be written, and @record then writes
  /// nothing.
  [[nodiscard]] const std::string& path() const { return path_; }

  /// What the worker has written, up to a limit.
  [[nodiscard]] std::string contents() const;

  /// Removes what the workers of a killed agent have written.
  static void remove_all_of(pid_t agent);

 private:
  std::string path_;
};

}  // namespace roundel::agent
