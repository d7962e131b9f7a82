#pragma once

#include <string>
#include <string_view>

#include "common/fd.h"

namespace roundel::runtime {

/// A growing JSON array in a file, which is a whole document after every flush. One thread at a time.
class TraceFile {
 public:
  /// Replaces the file. Throws Failure if it cannot.
  explicit TraceFile(const std::string& path);

  /// `object` is JSON.
  void add(std::string_view object);
  /// Throws Failure if it cannot write, and leaves the file as it was.
  void flush();

 private:
  [[nodiscard]] bool write_at_end(std::string_view text) const;

  std::string path_;
  Fd file_;
  size_t end_ = 0;  ///< Where the closing bracket's line begins.
  std::string unwritten_ = "[";
  bool empty_ = true;
};

/// Any bytes as a JSON string, in quotes.
[[nodiscard]] std::string json_string(std::string_view text);

}  // namespace roundel::runtime
