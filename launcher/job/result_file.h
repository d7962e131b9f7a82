#pragma once

#include <string>

#include "launcher/job/job_result.h"

namespace roundel::launcher {

/// The format of docs/launcher.md. Bytes that are not UTF-8 become U+FFFD.
[[nodiscard]] std::string to_json(const JobResult& result);

/// Where --result-file goes. A reader finds either no file, or the whole result of this job.
class ResultFile {
 public:
  /// Removes an earlier job's result, and checks that a new one can be written. An empty path means no file.
  /// Throws Failure.
  explicit ResultFile(std::string path);

  /// Throws Failure.
  void write(const JobResult& result) const;

 private:
  [[nodiscard]] std::string draft_path() const;
  [[noreturn]] void refuse(int error) const;

  std::string path_;
  bool is_stream_ = false;  ///< Such as a pipe or /dev/stdout, which must not be replaced.
};

}  // namespace roundel::launcher
